// A seeded random loop over every kind of call, which never synchronises. After ten times as many steps, fvm's memory
// is the same and it has made ten times as many driver calls, each within a fifth. SEED and STEPS choose another loop.
#include <inttypes.h>

#include "dl_structs.h"
#include "fixture.h"
#include "own_heap.h"

enum { WORDS = 6000, ROWS = WORDS / 2, STREAMS = 4, PENDINGS = 4, KINDS = 26 };

// Default queues would take so much of the heap that they could hide a leak.
enum { QUEUE = 16 };

// A stream of the VM with its tensors. Every word of `table` holds `value`, and so does `scalar`.
typedef struct {
  fvm_stream *stream;
  fvm_tensor *table, *scalar, *column, *wrapped;
  uint32_t value, *memory;
} place;

static place places[STREAMS];
static uint64_t random_state;
static uint32_t buffer[WORDS];
static atomic_long owed_deletions;

// The reads that need no VM use these words, which hold their own indices.
static uint32_t *device_words, *pinned_words;
static void *native;

static struct {
  fvm_pending *handle;
  uint32_t expected;
} pendings[PENDINGS];

static uint32_t pick(uint32_t bound) { return random_below(&random_state, bound); }

static void note_deletion(void *unused) { (void)unused, owed_deletions--; }

static void delete_import(versioned *self) { note_deletion(NULL), free(self); }

static fvm_tensor *make(fvm_stream *owner, int64_t count) {
  fvm_tensor *made = NULL;
  CHECK_OK(fvm_tensor_create(owner, U32, 1, &count, &made));
  return made;
}

static fvm_tensor *view(fvm_tensor *base, int64_t count, int64_t stride, int64_t offset) {
  fvm_tensor *made = NULL;
  CHECK_OK(fvm_tensor_view(base, 1, &count, &stride, offset, &made));
  return made;
}

static fvm_tensor *wrap(fvm_stream *owner, uint32_t *first, int64_t count) {
  fvm_tensor *made = NULL;
  owed_deletions++;
  CHECK_OK(fvm_tensor_wrap(owner, first, U32, 1, &count, NULL, note_deletion, NULL, &made));
  return made;
}

static fvm_tensor *import(fvm_stream *owner, uint32_t *word) {
  versioned *source = malloc(sizeof *source);
  *source =
      (versioned){1, 0, NULL, delete_import, 0, {word, test_device.type, 0, 0, FVM_DTYPE_UINT, 32, 1, NULL, NULL, 0}};
  fvm_tensor *made = NULL;
  owed_deletions++;
  CHECK_OK(fvm_tensor_from_dlpack(owner, source, &made));
  return made;
}

static void delete_legacy_import(legacy *self) { note_deletion(NULL), free(self); }

static fvm_tensor *import_legacy(fvm_stream *owner, uint32_t *word) {
  legacy *source = malloc(sizeof *source);
  *source = (legacy){{word, test_device.type, 0, 0, FVM_DTYPE_UINT, 32, 1, NULL, NULL, 0}, NULL, delete_legacy_import};
  fvm_tensor *made = NULL;
  owed_deletions++;
  CHECK_OK(fvm_tensor_from_dlpack_legacy(owner, source, &made));
  return made;
}

static void set_value(place *p, uint32_t value) {
  p->value = value;
  for (int i = 0; i < WORDS; i++) buffer[i] = value;
  switch (pick(3)) {
    case 0:
      CHECK_OK(fvm_tensor_fill(p->table, &value, 4));
      break;
    case 1:
      CHECK_OK(fvm_tensor_write(p->table, buffer, sizeof buffer));
      break;
    default:
      RUN(places[pick(STREAMS)].stream, .out = p->table, .plus = value);
  }
  RUN(p->stream, .out = p->scalar, .plus = value, .flags = FVM_OP_OVERWRITES);
  RUN(p->stream, .out = p->wrapped, .plus = value);
}

static void open_place(place *p, uint32_t flags, void *adopted) {
  CHECK_OK(fvm_stream_create(
      vm, test_device, STREAM_OPTIONS(.flags = flags, .queue_capacity = QUEUE, .native_stream = adopted), &p->stream));
  p->table = make(p->stream, WORDS), p->scalar = make(p->stream, 1), p->column = view(p->table, ROWS, 2, 1);
  p->wrapped = wrap(p->stream, p->memory, 4);
}

static void close_place(place *p) {
  fvm_tensor *tensors[] = {p->table, p->scalar, p->column, p->wrapped};
  for (size_t i = 0; i < COUNT(tensors); i++) fvm_tensor_release(tensors[i]);
  fvm_stream_release(p->stream);
}

// A stream makes its side streams for reads when it first needs them, which chance may put off for long.
static void open_lanes(place *p) {
  fvm_pending *waiting = NULL;
  gate *slow = new_gate();
  RUN(stream, .writes = p->scalar, .launch_gate = slow);
  CHECK_OK(fvm_tensor_item_start(&p->scalar, NULL, 1, NULL, &waiting));
  open_gate(slow);
  fvm_pending_release(waiting);
  CHECK_WORD(p->scalar, p->value);
  CHECK_OK(fvm_tensor_read(p->table, sizeof buffer, NULL, buffer));
  if (!native) return;
  RUN(p->stream, .gate = slow = new_gate());
  CHECK_WORD(p->scalar, p->value);
  open_gate(slow);
}

// Puts a read in the place of an earlier one, which is waited for, tested or just dropped.
static void keep_pending(fvm_pending *handle, uint32_t expected) {
  const uint32_t index = pick(PENDINGS), fate = pick(3);
  uint32_t word = UNTOUCHED;
  if (pendings[index].handle && fate == 0) {
    CHECK_OK(fvm_pending_wait(pendings[index].handle, NULL, OUTS(&word)));
    CHECK_EQ(word, pendings[index].expected);
  } else if (pendings[index].handle && fate == 1) {
    CHECK_OK(fvm_pending_test(pendings[index].handle, &(bool){false}));
  }
  fvm_pending_release(pendings[index].handle);
  pendings[index].handle = handle, pendings[index].expected = expected;
}

static int32_t produce(void *dst, void *native_stream, void *word) {
  if (native_stream) return launch_add_words(current_kernels(), native_stream, dst, word, NULL, 0, 1);
  memcpy(dst, word, 4);
  return 0;
}

static bool is_true(void *unused) { return !unused; }

static void check_read(fvm_tensor *tensor, size_t count, uint32_t expected) {
  CHECK_OK(fvm_tensor_read(tensor, 4 * count, NULL, buffer));
  CHECK(buffer[0] == expected && buffer[count - 1] == expected);
}

static void use_a_brief_vm(void) {
  fvm_vm *brief = NULL;
  fvm_stream *queue = NULL;
  CHECK_OK(fvm_vm_create(NULL, &brief));
  CHECK_OK(fvm_stream_create(brief, test_device, STREAM_OPTIONS(.flags = FVM_STREAM_INLINE), &queue));
  fvm_tensor *x = wrap(queue, places[0].memory, 1);
  CHECK_WORD(x, places[0].value);
  fvm_tensor_release(x), fvm_stream_release(queue);
  CHECK_OK(fvm_vm_destroy(brief));
}

static void call_level_1(uint32_t kind) {
  const uint32_t index = pick(WORDS), *words = pick(4) ? device_words : pinned_words;
  uint32_t word = UNTOUCHED, second = UNTOUCHED;
  fvm_pending *handle = NULL;
  switch (kind) {
    case 0:
      CHECK_OK(fvm_read(test_device, native, words + index, 4, &word));
      break;
    case 1:
      CHECK_OK(fvm_read_with(test_device, native, words, 4 * (index + 1), OPTIONS(.route = FVM_ROUTE_SYNC), buffer));
      word = buffer[index];
      break;
    case 2:
      CHECK_OK(fvm_read_many(test_device, native, (fvm_source[]){{words + index, 4}, {device_words, 4}}, 2, NULL,
                             OUTS(&word, &second)));
      break;
    case 3:
      CHECK_OK(fvm_read_start(test_device, native, &(fvm_source){device_words + index, 4}, 1, NULL, &handle));
      keep_pending(handle, index);
      return;
    case 4:
      CHECK_OK(fvm_read_start(test_device, native, &(fvm_source){device_words, 4096}, 1, NULL, &handle));
      fvm_pending_release(handle);
      return;
    case 5:
      CHECK_OK(fvm_receive(test_device, native, 4, index % 2 * FVM_RECEIVE_WRITTEN_ONCE, produce, device_words + index,
                           NULL, &word));
      break;
    case 6:
      CHECK_OK(fvm_read_scalar(test_device, native, words + index, U32, U32, NULL, &word));
      break;
    case 7: {
      const fvm_tensor_info scalar = {.data = device_words + index, .device = test_device, .dtype = U32};
      CHECK_OK(fvm_read_scalar_dltensor(&scalar, native, U32, NULL, &word));
      break;
    }
    default:
      CHECK_OK(fvm_prepare(test_device));
      CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
      CHECK_OK(fvm_wait_until(is_true, NULL, NULL));
      CHECK_OK(fvm_convert(U32, &index, U32, &word));
      CHECK_ERROR(fvm_read(test_device, native, NULL, 4, &second), FVM_ERR_INVALID_ARGUMENT, "");
  }
  CHECK_EQ(word, index);
}

static void take_step(uint32_t kind) {
  place *p = &places[pick(STREAMS)], *q = &places[pick(STREAMS)];
  fvm_tensor *temporary = NULL, *second = NULL;
  fvm_pending *handle = NULL;
  uint32_t words[2] = {0};
  switch (kind) {
    case 0:
    case 1:
      set_value(p, random_word(&random_state));
      break;
    case 2:
      CHECK_WORD(p->scalar, p->value);
      break;
    case 3:
      CHECK_OK(fvm_tensor_item_many(TENSORS(p->scalar, q->scalar), NULL, 2, NULL, OUTS(words, words + 1)));
      CHECK(words[0] == p->value && words[1] == q->value);
      break;
    case 4:
      CHECK_OK(fvm_tensor_item_start(&p->scalar, NULL, 1, NULL, &handle));
      keep_pending(handle, p->value);
      break;
    case 5:
      check_read(p->table, WORDS, p->value);
      break;
    case 6:
      check_read(p->column, ROWS, p->value);
      break;
    case 7:
      CHECK_WORD(temporary = view(p->table, 1, 1, pick(WORDS)), p->value);
      break;
    case 8:
      CHECK_OK(fvm_tensor_copy(temporary = make(q->stream, ROWS), p->column));
      CHECK_OK(fvm_tensor_copy(p->column, temporary));
      break;
    case 9:
      CHECK_OK(fvm_tensor_copy(second = make(stream, ROWS), p->column));
      CHECK_OK(fvm_tensor_copy(p->column, p->column));
      break;
    case 10:
      for (int i = 0; i < ROWS; i++) buffer[i] = p->value;
      CHECK_OK(fvm_tensor_write(p->column, buffer, 4 * ROWS));
      break;
    case 11:
      CHECK_WORD(temporary = wrap(q->stream, p->memory + pick(4), 1), p->value);
      break;
    case 12:
      RUN(q->stream, .reads = temporary = (pick(2) ? import : import_legacy)(q->stream, p->memory + pick(4)));
      break;
    case 13:
      RUN(p->stream, .out = temporary = make(p->stream, 1), .failure = "as planned");
      CHECK_ITEM_ERROR(temporary, NULL, FVM_ERR_OP_FAILED, "as planned");
      CHECK(fvm_tensor_describe(temporary));
      break;
    case 14:
      owed_deletions++;
      CHECK_OK(fvm_submit(p->stream, OP(.run = do_nothing, .args = buffer, .args_size = 1000, .reads = &q->table,
                                        .read_count = 1, .release_args = note_deletion)));
      CHECK_OK(fvm_stream_flush(q->stream));
      break;
    case 15:
      if (pick(4)) break;
      close_place(&places[0]);
      open_place(&places[0], 0, NULL);
      set_value(&places[0], 1);
      break;
    case 16:
      if (pick(4) == 0) use_a_brief_vm();
      break;
    default:
      call_level_1(kind - 17);
  }
  fvm_tensor_release(temporary), fvm_tensor_release(second);
}

typedef struct {
  int64_t heap, pinned, device, calls;
} usage;

// A wait polls for as long as it lasts, so the calls that it repeats say nothing about the work.
static int64_t count_calls(void) {
  const char *polls[] = {"cuEventQuery",   "cuStreamQuery",   "cuThreadExchangeStreamCaptureMode",
                         "cuCtxGetId",     "cuCtxGetCurrent", "cuCtxPushCurrent",
                         "cuCtxPopCurrent"};
  int64_t calls = standin()->calls(NULL);
  for (size_t i = 0; i < COUNT(polls); i++) calls -= standin()->calls(polls[i]);
  return calls;
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// What is in flight at one moment is a matter of timing. So memory is the least of the last steps, which a leak raises.
static usage run_steps(uint64_t steps) {
  usage used = {.heap = INT64_MAX, .device = INT64_MAX};
  for (uint64_t left = steps; left > 0; left--) {
    take_step(pick(KINDS));
    if (left > 500 || left % 5 != 0) continue;
    used.heap = least(used.heap, own_heap_bytes());
    used.device = least(used.device, native ? standin()->stats().device_bytes : 0);
  }
  used.pinned = counters().pinned_bytes;
  used.calls = native ? count_calls() : 0;
  return used;
}

#define CHECK_NEAR(actual, expected) (CHECK_LE(5 * (actual), 6 * (expected)), CHECK_GE(5 * (actual), 4 * (expected)))

VM_TEST_WITH(ON_CPU | ON_STANDIN | ISOLATED, memory_is_flat_and_driver_calls_are_linear) {
  const uint64_t steps = setting("STEPS", test_backend == ON_CPU ? 5000 : 1000);
  CHECK_GE(steps, 200);
  random_state = setting("SEED", 1);
  for (uint32_t i = 0; i < WORDS; i++) buffer[i] = i;
  device_words = new_memory(buffer, sizeof buffer), pinned_words = new_pinned_memory(buffer, sizeof buffer);
  native = new_native_stream();
  release(stream);
  stream = new_stream_with(CPU, STREAM_OPTIONS(.queue_capacity = QUEUE));
  for (int i = 0; i < STREAMS; i++) {
    places[i].memory = new_memory(buffer, 16);
    const bool adopts = i == 3 && native;
    open_place(&places[i],
               adopts   ? FVM_STREAM_ADOPT
               : i == 2 ? FVM_STREAM_INLINE
                        : 0,
               adopts ? new_native_stream() : NULL);
  }
  native_of(places[1].stream);
  for (int i = 0; i < STREAMS; i++) set_value(&places[i], i);
  open_lanes(&places[2]);

  // Pools and events are made when they are first needed.
  const usage start = run_steps(steps), once = run_steps(steps), tenfold = run_steps(9 * steps);
  for (const usage *const *u = (const usage *[]){&once, &tenfold, NULL}; *u; u++) {
    printf("heap %" PRId64 ", pinned %" PRId64 ", device %" PRId64 " bytes; %" PRId64 " driver calls\n", (*u)->heap,
           (*u)->pinned, (*u)->device, (*u)->calls - start.calls);
  }
  CHECK_GE(once.heap, 1);
  CHECK_NEAR(tenfold.heap, once.heap);
  CHECK_NEAR(tenfold.pinned, once.pinned);
  CHECK_NEAR(tenfold.device, once.device);
  CHECK_NEAR(tenfold.calls - start.calls, 10 * (once.calls - start.calls));
  CHECK_LE(owed_deletions, 64);

  for (int i = 0; i < PENDINGS; i++) fvm_pending_release(pendings[i].handle);
  for (int i = 0; i < STREAMS; i++) close_place(&places[i]);
  CHECK_OK(destroy_vm());
  CHECK_EQ(owed_deletions, 0);
}
