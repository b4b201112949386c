// However many reads are pending or dropped, pinned memory and driver calls grow in step with them.
#include "fixture.h"

enum { READS = 1000, QUERIES_FOR_EACH = 12 };

static fvm_pending *start(CUstream stream, const void *source, size_t bytes) {
  fvm_pending *pending;
  CHECK_OK(fvm_read_start(test_device, stream, &(fvm_source){source, bytes}, 1, NULL, &pending));
  return pending;
}

static uint64_t queries(void) { return standin() ? standin()->calls("cuEventQuery") : 0; }

TEST_WITH(ON_CUDA | ISOLATED, pending_reads_pin_at_most_three_times_their_size_and_reuse_it) {
  const size_t sizes[] = {513, 3000, 16400, 70000};
  fvm_pending *pending[300];
  uint8_t *expected = pattern(1 << 17, 1), *source = upload(expected, 1 << 17);
  CHECK_OK(fvm_prepare(test_device));
  for (size_t s = 0; s < COUNT(sizes); s++) {
    for (int round = 0; round < 2; round++) {
      const uint64_t before = counters().pinned_bytes;
      for (size_t i = 0; i < COUNT(pending); i++) pending[i] = start(NULL, source + i, sizes[s]);
      CHECK_LE(counters().pinned_bytes - before, round == 0 ? 3 * COUNT(pending) * sizes[s] : 0);
      for (size_t i = 0; i < COUNT(pending); i++) {
        CHECK_OK(fvm_pending_wait(pending[i], NULL, (void *[]){scratch()}));
        CHECK(!memcmp(scratch(), expected + i, sizes[s]));
        fvm_pending_release(pending[i]);
      }
    }
  }
  free(expected);
}

TEST_WITH(ON_CUDA | ISOLATED, reads_dropped_behind_a_kernel_cost_a_few_queries_each_and_so_do_reads_beside_them) {
  const size_t sizes[] = {4, 16384, 16400};
  const void *source = upload(scratch(), 16400);
  CUstream stuck = new_stream(), other = new_stream();
  for (size_t s = 0; s < COUNT(sizes); s++) {
    gate closed = close_gate(stuck);
    const uint64_t pinned = counters().pinned_bytes, before = queries();
    for (int i = 0; i < READS; i++) fvm_pending_release(start(stuck, source, sizes[s]));
    CHECK_LE(queries() - before, QUERIES_FOR_EACH * READS);
    CHECK_LE(counters().pinned_bytes - pinned, 3 * READS * sizes[s] + (1 << 20));
    for (int i = 0; i < READS / 4; i++) {
      fvm_pending_release(start(other, source, sizes[s]));
      GPU_CHECK(cu.StreamSynchronize(other));
    }
    CHECK_LE(queries() - before, QUERIES_FOR_EACH * (READS + READS / 4));
    open_gate(closed);
    GPU_CHECK(cu.StreamSynchronize(stuck));
  }
}

// Each stream is held by a wait for one event, which costs the stand-in nothing.
static void check_queries_are_linear(int stream_count, int reads_on_each) {
  const uint32_t *word = new_word(1);
  CUstream first = new_stream(), *streams = calloc(stream_count, sizeof *streams);
  CUevent opened;
  GPU_CHECK(cu.EventCreate(&opened, 0));
  gate closed = close_gate(first);
  GPU_CHECK(cu.EventRecord(opened, first));
  for (int i = 0; i < stream_count; i++) {
    GPU_CHECK(cu.StreamWaitEvent(streams[i] = new_stream(), opened, 0));
    for (int read = 0; read < reads_on_each; read++) fvm_pending_release(start_word(streams[i], word, NULL));
  }
  CHECK_LE(queries(), QUERIES_FOR_EACH * stream_count * reads_on_each);
  open_gate(closed);
  free(streams);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_pending_read_on_each_of_640_streams_costs_a_few_queries) {
  check_queries_are_linear(640, 1);
}

TEST_WITH(ON_STANDIN | ISOLATED, so_does_a_read_while_many_streams_have_deep_queues) {
  check_queries_are_linear(30, 510);
}
