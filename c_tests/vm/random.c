// Seeded random programs on several threads, streams and devices give what running them serially gives.
//
// A step locks the storages that it uses while it calls fvm and updates their models. That fixes the serial order,
// and leaves other steps, the workers, the devices and the waits for pending reads free to race.
// RANDOM_SEED and RANDOM_PROGRAMS choose other programs.
#include <unistd.h>

#include "fixture.h"

enum { WORDS = 8, STORAGES = 10, MAX_STREAMS = 6, THREADS = 3, STEPS = 150, MAX_BATCH = 6, MAX_PENDING = 4 };

typedef struct {
  pthread_mutex_t lock;
  int stream;
  fvm_tensor *base;
  uint32_t words[WORDS];
  bool poisoned;
} storage;

typedef struct {
  int64_t count, stride, offset;
} slice;

typedef struct {
  fvm_pending *handle;
  uint32_t count, words[MAX_BATCH];
  bool poisoned;
} expected_read;

typedef struct {
  uint64_t random;
  // Three different storages, which this thread has locked.
  storage *first, *second, *third;
  expected_read pending[MAX_PENDING];
} actor;

static uint64_t seed;
static storage storages[STORAGES];
static struct {
  fvm_stream *handle;
  fvm_device device;
} streams[MAX_STREAMS];
static int stream_count;
static atomic_int live_wraps;

#define AGREE(condition) \
  if (!(condition)) FAIL("%s is false, with RANDOM_SEED=%llu", #condition, (unsigned long long)seed)

static uint32_t below(actor *self, uint32_t bound) { return random_below(&self->random, bound); }

static bool same_device(int a, int b) { return !memcmp(&streams[a].device, &streams[b].device, sizeof(fvm_device)); }

// A slice of `count` distinct words, with a stride of 1 or -1, or where that fits 2 or -2.
static slice random_slice(actor *self, int64_t count) {
  int64_t step = count <= WORDS / 2 ? 1 + below(self, 2) : 1, span = (count - 1) * step;
  int64_t low = below(self, WORDS - span);
  return below(self, 3) ? (slice){count, step, low} : (slice){count, -step, low + span};
}

// Often all of them, which clears poison.
static int64_t random_count(actor *self) { return below(self, 2) ? WORDS : 1 + below(self, WORDS); }

static uint32_t *word_of(storage *s, slice part, int64_t index) { return &s->words[part.offset + index * part.stride]; }

static fvm_tensor *view_of(storage *s, slice part) {
  fvm_tensor *view = NULL;
  CHECK_OK(fvm_tensor_view(s->base, 1, &part.count, &part.stride, part.offset, &view));
  return view;
}

static void overwrite(storage *s, slice part, const uint32_t *words) {
  for (int64_t i = 0; i < part.count; i++) *word_of(s, part, i) = words[i];
  s->poisoned &= part.count < WORDS;
}

static void write_slice(actor *self, storage *s, slice part) {
  uint32_t words[WORDS];
  bool fills = below(self, 2);
  for (int i = 0; i < WORDS; i++) words[i] = fills && i ? words[0] : random_word(&self->random);
  fvm_tensor *view = view_of(s, part);
  CHECK_OK(fills ? fvm_tensor_fill(view, words, 4) : fvm_tensor_write(view, words, part.count * 4));
  fvm_tensor_release(view);
  overwrite(s, part, words);
}

static void step_write(actor *self) { write_slice(self, self->first, random_slice(self, random_count(self))); }

static void free_wrap(void *memory) {
  free(memory);
  live_wraps--;
}

static void step_replace(actor *self) {
  storage *s = self->first;
  fvm_tensor_release(s->base);
  s->stream = below(self, stream_count);
  fvm_stream *owner = streams[s->stream].handle;
  if (streams[s->stream].device.type == FVM_DEVICE_CPU && below(self, 2)) {
    void *memory = malloc(sizeof s->words);
    live_wraps++;
    CHECK_OK(fvm_tensor_wrap(owner, memory, U32, 1, DIMS(WORDS), NULL, free_wrap, memory, &s->base));
  } else {
    CHECK_OK(fvm_tensor_create(owner, U32, 1, DIMS(WORDS), &s->base));
  }
  write_slice(self, s, (slice){WORDS, 1, 0});
}

static void step_copy(actor *self) {
  storage *to = self->first, *from = below(self, 4) ? self->second : to;
  int64_t count = random_count(self);
  slice to_part = random_slice(self, count), from_part = random_slice(self, count);
  fvm_tensor *dst = view_of(to, to_part), *src = view_of(from, from_part);
  CHECK_OK(fvm_tensor_copy(dst, src));
  fvm_tensor_release(dst), fvm_tensor_release(src);

  uint32_t words[WORDS];
  for (int64_t i = 0; i < count; i++) words[i] = *word_of(from, from_part, i);
  bool skipped = from->poisoned;
  overwrite(to, to_part, words);
  to->poisoned |= skipped;
}

// On any stream of the output's device. An input on another device is declared and not added.
static void step_add(actor *self) {
  storage *out = self->first, *a = below(self, 2) ? out : self->second, *b = self->third;
  int runner = below(self, stream_count);
  if (!same_device(runner, out->stream)) runner = out->stream;
  if (!same_device(runner, a->stream)) a = out;
  bool adds_b = same_device(runner, b->stream), overwrites = below(self, 2), fails = !below(self, 12);
  int64_t count = random_count(self);
  slice part = {count, 1, below(self, WORDS - count + 1)};
  uint32_t plus = random_word(&self->random), sums[WORDS];

  fvm_tensor *views[] = {view_of(out, part), view_of(a, part), view_of(b, part)};
  RUN(streams[runner].handle, .out = views[0], .a = views[1], .b = adds_b ? views[2] : NULL,
      .reads = adds_b ? NULL : views[2], .plus = plus, .flags = overwrites ? FVM_OP_OVERWRITES : 0,
      .failure = fails ? "planned" : NULL);
  for (uint32_t i = 0, start = below(self, 3); i < 3; i++) fvm_tensor_release(views[(start + i) % 3]);

  for (int64_t i = 0; i < count; i++) sums[i] = *word_of(a, part, i) + (adds_b ? *word_of(b, part, i) : 0) + plus;
  bool poisons = fails || a->poisoned || b->poisoned || (out->poisoned && !overwrites);
  overwrite(out, part, sums);
  out->poisoned |= poisons;
}

static void check_read(const expected_read *expected, fvm_status status, const uint32_t *words) {
  AGREE(status == (expected->poisoned ? FVM_ERR_OP_FAILED : FVM_OK));
  AGREE(expected->poisoned || !memcmp(words, expected->words, expected->count * 4));
}

static void step_read(actor *self) {
  slice part = random_slice(self, below(self, 2) ? 1 : 1 + below(self, MAX_BATCH));
  expected_read expected = {.count = part.count, .poisoned = self->first->poisoned};
  for (int64_t i = 0; i < part.count; i++) expected.words[i] = *word_of(self->first, part, i);
  uint32_t words[MAX_BATCH];
  // An impatient read is abandoned unless its value is there at once.
  bool impatient = !below(self, 4);
  uint32_t route = below(self, 3), policy = below(self, 4) ? 0 : FVM_WAIT_BLOCK;
  const fvm_read_options *options = OPTIONS(.route = route, .policy = policy, .timeout_ns = impatient);
  fvm_tensor *view = view_of(self->first, part);
  fvm_status status = part.count == 1 ? fvm_tensor_item(view, U32, options, words)
                                      : fvm_tensor_read(view, part.count * 4, options, words);
  if (!impatient || status != FVM_ERR_TIMEOUT) check_read(&expected, status, words);
  fvm_tensor_release(view);
}

static void finish_pending(expected_read *read, bool drops) {
  uint32_t w[MAX_BATCH];
  if (read->handle && !drops)
    check_read(read, fvm_pending_wait(read->handle, NULL, OUTS(w, w + 1, w + 2, w + 3, w + 4, w + 5)), w);
  fvm_pending_release(read->handle);
  read->handle = NULL;
}

// Now, or for later if the place that it picks is free.
static void step_batch(actor *self) {
  storage *sources[] = {self->first, self->second, self->third};
  expected_read expected = {.count = 1 + below(self, MAX_BATCH)}, *place = &self->pending[below(self, MAX_PENDING)];
  fvm_tensor *views[MAX_BATCH];
  for (uint32_t i = 0; i < expected.count; i++) {
    storage *s = sources[below(self, 3)];
    slice one = random_slice(self, 1);
    views[i] = view_of(s, one);
    expected.words[i] = *word_of(s, one, 0);
    expected.poisoned |= s->poisoned;
  }
  uint32_t w[MAX_BATCH];
  if (place->handle) {
    check_read(&expected,
               fvm_tensor_item_many(views, NULL, expected.count, NULL, OUTS(w, w + 1, w + 2, w + 3, w + 4, w + 5)), w);
  } else {
    fvm_status status = fvm_tensor_item_start(views, NULL, expected.count, NULL, &expected.handle);
    // Poison that is already known may be reported at the start.
    if (status != FVM_OK) check_read(&expected, status, w);
    *place = expected;
  }
  for (uint32_t i = 0; i < expected.count; i++) fvm_tensor_release(views[i]);
}

static void take_locked_step(actor *self) {
  static void (*const steps[])(actor *) = {step_write, step_write, step_replace, step_copy,  step_add,  step_add,
                                           step_add,   step_read,  step_read,    step_batch, step_batch};
  int first = below(self, STORAGES);
  self->first = &storages[first];
  self->second = &storages[(first + 1 + below(self, 4)) % STORAGES];
  self->third = &storages[(first + 5 + below(self, STORAGES - 5)) % STORAGES];
  for (storage *s = storages; s < storages + STORAGES; s++) {
    if (s == self->first || s == self->second || s == self->third) pthread_mutex_lock(&s->lock);
  }
  steps[below(self, COUNT(steps))](self);
  pthread_mutex_unlock(&self->first->lock), pthread_mutex_unlock(&self->second->lock),
      pthread_mutex_unlock(&self->third->lock);
}

static void act(int index) {
  actor self = {.random = seed * THREADS + index};
  for (int step = 0; step < STEPS; step++) {
    take_locked_step(&self);
    if (!below(&self, 6)) finish_pending(&self.pending[below(&self, MAX_PENDING)], step % 4 == 0);
    if (below(&self, 30)) continue;
    fvm_stream *any = streams[below(&self, stream_count)].handle;
    fvm_status status = step % 2 ? fvm_stream_flush(any) : fvm_stream_synchronize(any);
    AGREE(status == FVM_OK || (status == FVM_ERR_OP_FAILED && strstr(fvm_last_error(), "planned")));
  }
  for (int i = 0; i < MAX_PENDING; i++) finish_pending(&self.pending[i], false);
}

static void run_program(void) {
  // The harness's limit is for each program, however many are asked for.
  alarm(60);
  actor self = {.random = ~seed};
  fvm_device devices[3];
  int device_count = list_devices(devices);
  restart_vm(VM_OPTIONS(.worker_online_ns = seed % 2 ? FVM_DURATION_ZERO : 0));
  stream_count = 2 + below(&self, MAX_STREAMS - 1);
  for (int i = 0; i < stream_count; i++) {
    streams[i].device = below(&self, 2) ? test_device : devices[below(&self, device_count)];
    uint32_t flags = below(&self, 3) ? 0 : FVM_STREAM_INLINE, capacity = below(&self, 4);
    streams[i].handle = new_stream_with(streams[i].device, STREAM_OPTIONS(.flags = flags, .queue_capacity = capacity));
  }
  for (self.first = storages; self.first < storages + STORAGES; self.first++) {
    *self.first = (storage){.lock = PTHREAD_MUTEX_INITIALIZER};
    step_replace(&self);
  }

  in_parallel(THREADS, act);

  for (int i = 0; i < stream_count; i += 2) release(streams[i].handle);
  for (storage *s = storages; s < storages + STORAGES; s++) {
    uint32_t words[WORDS];
    AGREE(fvm_tensor_read(s->base, sizeof words, NULL, words) == (s->poisoned ? FVM_ERR_OP_FAILED : FVM_OK));
    AGREE(s->poisoned || !memcmp(words, s->words, sizeof words));
    if (below(&self, 2)) fvm_tensor_release(s->base), s->base = NULL;
  }
  CHECK_OK(destroy_vm());
  for (storage *s = storages; s < storages + STORAGES; s++) fvm_tensor_release(s->base);
  for (int i = 1; i < stream_count; i += 2) release(streams[i].handle);
  release(stream);
  AGREE(live_wraps == 0);
}

WORKER_TEST(random_programs_match_a_serial_model) {
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  uint64_t first = setting("RANDOM_SEED", 1),
           programs = setting("RANDOM_PROGRAMS", test_backend == ON_STANDIN ? 6 : test_rounds(30));
  for (seed = first; seed < first + programs; seed++) run_program();
}
