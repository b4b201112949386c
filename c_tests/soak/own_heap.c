// Replaces malloc, and tags the end of each block that a function of libfvm asks for.
#include "own_heap.h"

#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size), *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size), __libc_free(void *block);

static uintptr_t code_start, code_size;
static _Atomic int64_t held;

int64_t own_heap_bytes(void) { return held; }

static int note_code(struct dl_phdr_info *library, size_t size, void *unused) {
  (void)size, (void)unused;
  for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++) {
    if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) && strstr(library->dlpi_name, "/libfvm.so")) {
      code_start = library->dlpi_addr + segment->p_vaddr, code_size = segment->p_memsz;
    }
  }
  return 0;
}

__attribute__((constructor)) static void find_libfvm(void) { dl_iterate_phdr(note_code, NULL); }

static uintptr_t *tag_of(void *block) { return (uintptr_t *)((char *)block + malloc_usable_size(block)) - 1; }

static uintptr_t tag_for(void *block) { return (uintptr_t)block ^ UINT64_C(0x9E3779B97F4A7C15); }

static void *tag(void *block, void *caller) {
  if (block && (uintptr_t)caller - code_start < code_size) {
    *tag_of(block) = tag_for(block);
    held += malloc_usable_size(block);
  }
  return block;
}

static void *untag(void *block) {
  if (block && *tag_of(block) == tag_for(block)) {
    *tag_of(block) = 0;
    held -= malloc_usable_size(block);
  }
  return block;
}

#define TAGGED(block) tag(block, __builtin_return_address(0))

void *malloc(size_t size) { return TAGGED(__libc_malloc(size + sizeof(uintptr_t))); }

void *calloc(size_t items, size_t size) { return TAGGED(__libc_calloc(1, items * size + sizeof(uintptr_t))); }

void *realloc(void *old, size_t size) { return TAGGED(__libc_realloc(untag(old), size + sizeof(uintptr_t))); }

int posix_memalign(void **out, size_t alignment, size_t size) {
  *out = TAGGED(__libc_memalign(alignment, size + sizeof(uintptr_t)));
  return *out ? 0 : ENOMEM;
}

void free(void *block) { __libc_free(untag(block)); }
