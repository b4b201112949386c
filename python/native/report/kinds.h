// Written from swap/src/kind.rs by `UPDATE_HEADER=1 cargo test`.

#pragma once

enum wait_kind
#if __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // __STDC_VERSION__ >= 202311L
 {
  WAIT_KIND_DOWNLOAD = 1,
  WAIT_KIND_UPLOAD = 2,
  WAIT_KIND_STREAM = 3,
  WAIT_KIND_DEVICE = 4,
  WAIT_KIND_EVENT = 5,
  WAIT_KIND_ITEM,
  WAIT_KIND_PENDING,
  WAIT_KIND_FREE,
  WAIT_KIND_OTHER_COPY,
  WAIT_KIND_IN_JAX,
};
#if __STDC_VERSION__ >= 202311L
typedef enum wait_kind wait_kind;
#else
typedef uint32_t wait_kind;
#endif // __STDC_VERSION__ >= 202311L
