// The table of the places where Python code has waited. It grows with the places, and not with the waits.
// Everything here needs the GIL, and runs no Python code.
#ifndef FVM_PYTHON_SITES_H
#define FVM_PYTHON_SITES_H

#include "../cpython.h"

#include "experiment.h"

// One instruction, reached from one instruction of the user's. Its address is its number in the report.
typedef struct {
  // The same for all the sites on a line.
  line *line;
} site;

// A file is a library's if its path holds one of these strings.
int sites_open(PyObject *library_marks);

// Where this thread is. Returns null, perhaps with an exception, if it runs no Python code.
site *sites_here(void);

// Whether this thread's innermost function has that name.
bool sites_in_function(const char *name);

// Frees what sites_here has kept for speed alone, if that is much. This one can run Python code.
void sites_tidy(void);

// A list of (the site's number, the user's frame, the innermost frame, the line's trial). A frame is (code, offset,
// line number).
PyObject *sites_list(void);

// A line's trial as (the bytes of its pairs, its obstacle or None, its steps, its calls).
PyObject *sites_export(const line *it);

void sites_close(void);

#endif
