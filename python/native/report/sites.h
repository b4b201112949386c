// The table of the places where Python code has waited. It grows with the places, and not with the waits.
// Everything here needs the GIL, and runs no Python code.
#ifndef FVM_PYTHON_SITES_H
#define FVM_PYTHON_SITES_H

#include "../cpython.h"

#include "experiment.h"

// One instruction, reached from one instruction of the user's, and one kind of wait.
typedef struct {
  // The same for all the sites on a line.
  line *line;
  // `close` counts the calls that came right behind another read.
  long long calls, close, waited;
  // The part of those that the experiment has made longer.
  long long disturbed_calls, disturbed;
} site;

// A file is a library's if its path holds one of these strings.
int sites_open(PyObject *library_marks);

// Where this thread is. Returns null, perhaps with an exception, if it runs no Python code.
site *sites_here(int kind);

// Whether this thread's innermost function has that name.
bool sites_in_function(const char *name);

// Frees what sites_here has kept for speed alone, if that is much. This one can run Python code.
void sites_tidy(void);

// Empties the table. Returns a list of (kind, the user's frame, the innermost frame, the five counts, the line's
// trial). A frame is (code, offset, line number).
PyObject *sites_close(void);

// A trial as (the bytes of its pairs, its obstacle or None, its steps).
PyObject *sites_export(const trial *it, const char *obstacle, uint64_t steps);

#endif
