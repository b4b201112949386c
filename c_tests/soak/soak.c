// Many reads on several threads, of values that keep changing: none is wrong, none is stuck, and memory stays flat.
// SOAK_READS and SOAK_THREADS set the size, and FVM_TRANSPORT the transport. Only the calls of fvm_read and
// fvm_tensor_item_f32 count as reads. Batches, pending reads and the like come on top, among them.
#include <inttypes.h>
#include <unistd.h>

#include "fixture.h"

enum { WORDS = 32, BATCH = 5, MAX_THREADS = 256, STUCK_SECONDS = 30 };

// The kernels treat every tensor as words, and a read to the same type copies its bits.
#define F32 DTYPE(FLOAT, 32)

// A table of words that one stream keeps rewriting, as `seeds + addend`, and that is read at one level or the other.
typedef struct {
  fvm_stream *stream;  // Null for reads by fvm_read.
  fvm_tensor *seeds, *table, *elements[WORDS];
  void *native;
  uint32_t *seed_memory, *memory, addend;
  // For fvm_read on CUDA, the last kernel of each rewrite puts `addend` in this host memory.
  uint32_t *witness;
} lane;

typedef struct {
  // Through a worker, inline, and by fvm_read.
  lane lanes[3];
  uint64_t random;
  fvm_pending *pending;
  uint32_t pending_value;
} reader;

static uint32_t seeds[WORDS];
static reader readers[MAX_THREADS];
static uint64_t total;
static _Atomic uint64_t done;
static CUcontext context;

static void open_lanes(reader *self) {
  for (lane *l = self->lanes; l < self->lanes + 2; l++) {
    l->stream = new_stream(test_device, l == self->lanes ? 0 : FVM_STREAM_INLINE);
    l->seeds = new_tensor(l->stream, F32, 1, DIMS(WORDS));
    l->table = new_tensor(l->stream, F32, 1, DIMS(WORDS));
    CHECK_OK(fvm_tensor_write(l->seeds, seeds, sizeof seeds));
    for (int i = 0; i < WORDS; i++) l->elements[i] = new_element(l->table, i);
  }
  self->lanes[2] = (lane){.native = new_native_stream(),
                          .seed_memory = new_memory(seeds, sizeof seeds),
                          .memory = new_memory(seeds, sizeof seeds)};
  if (self->lanes[2].native) self->lanes[2].witness = new_pinned_memory(seeds, sizeof *seeds);
}

static void rewrite(lane *l, uint32_t addend) {
  l->addend = addend;
  if (l->stream) {
    RUN(l->stream, .out = l->table, .a = l->seeds, .plus = addend);
  } else if (l->native) {
    GPU_CHECK(launch_add_words(current_kernels(), l->native, l->memory, l->seed_memory, NULL, addend, WORDS));
    GPU_CHECK(launch_store_word(current_kernels(), l->native, l->witness, addend, 0));
  } else {
    for (int i = 0; i < WORDS; i++) l->memory[i] = seeds[i] + addend;
  }
}

// One byte, in all of the word or in some of it. In time that is the sentinel, whichever byte that is.
static uint32_t collision(uint64_t *random) {
  static const uint32_t masks[] = {0xFFFFFFFF, 0xFFFFFFFF, 0x000000FF, 0xFF000000, 0x00FFFF00, 0xFFFFFF00};
  uint32_t mask = masks[random_below(random, COUNT(masks))], repeated = random_below(random, 256) * 0x01010101;
  return (repeated & mask) | (random_word(random) & ~mask);
}

static void read_one(const lane *l, int index, const fvm_read_options *options) {
  uint32_t word = UNTOUCHED;
  if (options) {
    CHECK_OK(l->stream ? fvm_tensor_item(l->elements[index], F32, options, &word)
                       : fvm_read_with(test_device, l->native, l->memory + index, 4, options, &word));
  } else if (l->stream) {
    float value = 0;
    CHECK_OK(fvm_tensor_item_f32(l->elements[index], &value));
    memcpy(&word, &value, 4);
  } else {
    CHECK_OK(fvm_read(test_device, l->native, l->memory + index, 4, &word));
  }
  if (l->witness) CHECK_EQ(*l->witness, l->addend);
  CHECK_EQ(word, seeds[index] + l->addend);
}

static int32_t copy_word(void *dst, void *native, void *word) {
  return launch_add_words(current_kernels(), native, dst, word, NULL, 0, 1);
}

static void receive_one(const lane *l, int index, uint64_t flags) {
  uint32_t word = UNTOUCHED;
  CHECK_OK(fvm_receive(test_device, l->native, 4, flags, copy_word, l->memory + index, NULL, &word));
  CHECK_EQ(word, seeds[index] + l->addend);
}

static void read_batch(const lane *l, int first, size_t count) {
  uint32_t words[BATCH];
  void *outs[BATCH];
  fvm_tensor *tensors[BATCH];
  fvm_source sources[BATCH];
  for (size_t i = 0; i < count; i++) {
    outs[i] = &words[i];
    tensors[i] = l->elements[(first + 3 * i) % WORDS];
    if (!l->stream) sources[i] = (fvm_source){l->memory + (first + 3 * i) % WORDS, 4};
  }
  CHECK_OK(l->stream ? fvm_tensor_item_many(tensors, NULL, count, NULL, outs)
                     : fvm_read_many(test_device, l->native, sources, count, NULL, outs));
  for (size_t i = 0; i < count; i++) CHECK_EQ(words[i], seeds[(first + 3 * i) % WORDS] + l->addend);
}

static void finish_pending(reader *self) {
  uint32_t word = UNTOUCHED;
  if (!self->pending) return;
  CHECK_OK(fvm_pending_wait(self->pending, NULL, OUTS(&word)));
  CHECK_EQ(word, self->pending_value);
  fvm_pending_release(self->pending);
  self->pending = NULL;
}

static fvm_pending *start(const lane *l, int index) {
  fvm_pending *pending = NULL;
  CHECK_OK(l->stream ? fvm_tensor_item_start(&l->elements[index], NULL, 1, NULL, &pending)
                     : fvm_read_start(test_device, l->native, &(fvm_source){l->memory + index, 4}, 1, NULL, &pending));
  return pending;
}

// A write, and then reads of different words. Returns how many of them count.
static uint32_t run_round(reader *self) {
  lane *l = &self->lanes[random_below(&self->random, COUNT(self->lanes))];
  int first = random_below(&self->random, WORDS);
  rewrite(l, collision(&self->random) - seeds[first]);
  // A launch costs several reads, so a GPU gets more reads for each.
  uint32_t reads = 1 + random_below(&self->random, test_backend == ON_GPU ? 2 * WORDS : 4), counted = 0;
  for (uint32_t i = 0; i < reads; i++) {
    int index = (first + i) % WORDS;
    uint32_t kind = random_below(&self->random, test_backend == ON_GPU ? 512 : 64);
    if (kind < 2) {
      read_batch(l, index, 2 + random_below(&self->random, BATCH - 1));
    } else if (kind < 6) {
      // It stays pending while the table is rewritten. Now and then a twin of it is dropped.
      finish_pending(self);
      if (kind == 2) fvm_pending_release(start(l, index));
      self->pending = start(l, index);
      self->pending_value = seeds[index] + l->addend;
    } else if (kind >= 56 && kind < 64 && l->native) {
      receive_one(l, index, kind % 2 * FVM_RECEIVE_WRITTEN_ONCE);
    } else {
      read_one(l, index, kind == 6 ? OPTIONS(.route = FVM_ROUTE_SYNC) : NULL);
      counted += kind != 6;
    }
  }
  return counted;
}

static void read_until_done(void *argument) {
  reader *self = argument;
  if (context) GPU_CHECK(cu.CtxSetCurrent(context));
  while (done < total) {
    uint32_t reads = 0;
    while (reads < 100) reads += run_round(self);
    done += reads;
  }
  finish_pending(self);
}

// Each reader's own timeout catches a stuck wait. The alarm catches them all being stuck anywhere else.
static void await_reads(uint64_t reads) {
  for (uint64_t seen = 0; seen < reads; sleep_for(5 * MILLISECOND)) {
    if (done > seen) alarm(STUCK_SECONDS);
    seen = done;
  }
}

// What this process has in the device's default pool, where tensors and snapshots come from.
static uint64_t pooled_bytes(void) {
  if (test_backend != ON_GPU) return test_backend == ON_STANDIN ? standin()->stats().pooled_bytes : 0;
  enum { USED_MEM_CURRENT = 7 };
  CUresult (*default_pool)(void **pool, CUdevice device), (*attribute)(void *pool, int attribute, void *value);
  *(void **)&default_pool = driver_symbol("cuDeviceGetDefaultMemPool");
  *(void **)&attribute = driver_symbol("cuMemPoolGetAttribute");
  void *pool = NULL;
  uint64_t bytes = 0;
  GPU_CHECK(default_pool(&pool, test_device.id));
  GPU_CHECK(attribute(pool, USED_MEM_CURRENT, &bytes));
  return bytes;
}

// This includes what the driver maps for itself.
static int64_t resident_bytes(void) {
  if (test_is_sanitized()) return 0;
  FILE *sizes = fopen("/proc/self/statm", "r");
  long pages = 0;
  CHECK(sizes && fscanf(sizes, "%*d %ld", &pages) == 1);
  fclose(sizes);
  return pages * sysconf(_SC_PAGESIZE);
}

WORKER_TEST(reads_are_right_and_memory_is_flat) {
  uint64_t random = 1, thread_total = setting("SOAK_THREADS", 3);
  CHECK_LE(thread_total, MAX_THREADS);
  total = setting("SOAK_READS", test_backend == ON_STANDIN ? 3000 : test_rounds(50000));
  for (int i = 0; i < WORDS; i++) seeds[i] = random_word(&random);
  if (test_backend != ON_CPU) GPU_CHECK(cu.CtxGetCurrent(&context));
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (uint64_t i = 0; i < thread_total; i++) {
    readers[i].random = i;
    open_lanes(&readers[i]);
  }

  pthread_t threads[MAX_THREADS];
  int64_t start = clock_ns(CLOCK_MONOTONIC), warm_heap = 0, warm_resident = 0;
  uint64_t warm_pinned = 0, warm_pooled = 0;
  for (uint64_t i = 0; i < thread_total; i++) threads[i] = spawn(read_until_done, &readers[i]);
  for (int tenth = 1; tenth <= 10; tenth++) {
    await_reads(total * tenth / 10);
    int64_t heap = heap_bytes(), resident = resident_bytes();
    uint64_t pinned = counters().pinned_bytes, pooled = pooled_bytes();
    printf("%11" PRIu64 " reads in %6.1f s; KiB of heap %" PRId64 ", resident %" PRId64 ", pinned %" PRIu64
           ", device %" PRIu64 "\n",
           (uint64_t)done, (double)(clock_ns(CLOCK_MONOTONIC) - start) / SECOND, heap / 1024, resident / 1024,
           pinned / 1024, pooled / 1024);
    if (tenth <= 2) warm_heap = heap, warm_resident = resident, warm_pinned = pinned, warm_pooled = pooled;
    // Pools may still meet a new worst case. In a long run, that is far less than a byte for each read.
    CHECK_LE(heap, warm_heap + (2 << 20));
    CHECK_LE(resident, warm_resident + (16 << 20));
    CHECK_LE(pinned, warm_pinned + (256 << 10));
    CHECK_LE(pooled, warm_pooled + (256 << 10));
  }
  for (uint64_t i = 0; i < thread_total; i++) join(threads[i]);

  fvm_counters c = counters();
  printf("host %" PRIu64 ", polled %" PRIu64 ", synced %" PRIu64 ", queued %" PRIu64 ", gathered %" PRIu64
         ", by kernel %" PRIu64 ", received %" PRIu64 ", abandoned %" PRIu64 "\n",
         c.reads_host, c.reads_polled, c.reads_synced, c.reads_queued, c.reads_gathered, c.reads_by_kernel,
         c.reads_received, c.reads_abandoned);
}
