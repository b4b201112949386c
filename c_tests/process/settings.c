// The environment's settings: how they may be spelled, that they take effect, and what beats them.
#include "fixture.h"

static fvm_status create_with(const char *name, const char *value) {
  fvm_vm *made = NULL;
  setenv(name, value, true);
  fvm_status status = fvm_vm_create(NULL, &made);
  unsetenv(name);
  if (made) CHECK_OK(fvm_vm_destroy(made));
  return status;
}

#define UNDERSTANDS(name, ...)                                                               \
  for (const char *const *value = (const char *const[]){__VA_ARGS__, NULL}; *value; value++) \
  CHECK_OK(create_with(name, *value))

#define REJECTS(name, ...)                                                                                  \
  for (const char *const *value = (const char *const[]){__VA_ARGS__, NULL}; *value; value++) {              \
    if (create_with(name, *value) != FVM_ERR_INVALID_ARGUMENT) FAIL("%s=%s is not rejected", name, *value); \
    CHECK_MESSAGE(name);                                                                                    \
    CHECK_MESSAGE(*value);                                                                                  \
  }

TEST_WITH(ON_CPU | ISOLATED, case_spaces_fractions_and_empty_values_are_understood) {
  UNDERSTANDS("FVM_WAIT", "adaptive", "Adaptive", "SPIN", " block\n", "", " ");
  UNDERSTANDS("FVM_ROUTE", "poll", " Sync ", "");
  UNDERSTANDS("FVM_TIMEOUT_SECONDS", "60", " 60 ", "0.5", "1e3", "1e300", "inf", "INF", "");
  UNDERSTANDS("FVM_WORKER_ONLINE_US", "0", " 200 ", "");
}

TEST_WITH(ON_CPU | ISOLATED, anything_else_is_an_error_that_names_the_variable_and_its_value) {
  REJECTS("FVM_WAIT", "soon", "spin,block", "1");
  REJECTS("FVM_ROUTE", "fast");
  REJECTS("FVM_TIMEOUT_SECONDS", "1,5", "soon", "60s", "-1", "0", "nan", "1 2");
  REJECTS("FVM_WORKER_ONLINE_US", "1,5", "soon", "-1", "nan");
  CHECK_ERROR(create_with("FVM_WAIT", "\xFF"), FVM_ERR_INVALID_ARGUMENT, "FVM_WAIT");
}

static bool never(void *unused) {
  (void)unused;
  return false;
}

static bool always(void *unused) { return !never(unused); }

TEST_WITH(ON_CPU | ISOLATED, calls_without_a_vm_keep_the_first_settings_that_are_good) {
  uint32_t word = 0;
  setenv("FVM_TIMEOUT_SECONDS", "soon", true);
  CHECK_ERROR(fvm_read(CPU, NULL, &(uint32_t){1}, 4, &word), FVM_ERR_INVALID_ARGUMENT, "FVM_TIMEOUT_SECONDS");
  setenv("FVM_TIMEOUT_SECONDS", " 0.01 ", true);
  CHECK_OK(fvm_read(CPU, NULL, &(uint32_t){1}, 4, &word));
  setenv("FVM_TIMEOUT_SECONDS", "inf", true);
  CHECK_ERROR(fvm_wait_until(never, NULL, NULL), FVM_ERR_TIMEOUT, "0.01 s");
}

// A tensor whose write is stuck, in a VM that is made under `value` for `name`.
static fvm_tensor *stuck_under(const char *name, const char *value, const fvm_read_options *defaults) {
  open_all_gates();
  destroy_vm();
  setenv(name, value, true);
  restart_vm(VM_OPTIONS(.defaults = defaults));
  unsetenv(name);
  fvm_tensor *x = new_tensor(stream, U32, 0, NULL);
  RUN(stream, .out = x, .gate = new_gate());
  return x;
}

VM_TEST_WITH(ON_CPU | ISOLATED, a_calls_timeout_beats_the_vms_which_beats_the_environments) {
  CHECK_ITEM_ERROR(stuck_under("FVM_TIMEOUT_SECONDS", "0.01", NULL), NULL, FVM_ERR_TIMEOUT, "after 0.01 s");
  fvm_tensor *x = stuck_under("FVM_TIMEOUT_SECONDS", "0.01", OPTIONS(.timeout_ns = 20 * MILLISECOND));
  CHECK_ITEM_ERROR(x, NULL, FVM_ERR_TIMEOUT, "after 0.02 s");
  CHECK_ITEM_ERROR(x, OPTIONS(.policy = FVM_WAIT_BLOCK), FVM_ERR_TIMEOUT, "after 0.02 s");
  CHECK_ITEM_ERROR(x, OPTIONS(.timeout_ns = 30 * MILLISECOND), FVM_ERR_TIMEOUT, "after 0.03 s");
  CHECK_ITEM_ERROR(stuck_under("FVM_TIMEOUT_SECONDS", "inf", NULL), OPTIONS(.cancelled = always), FVM_ERR_CANCELLED,
                   "");
}

VM_TEST_WITH(ON_CPU | ISOLATED, the_environment_keeps_a_worker_online) {
  stuck_under("FVM_WORKER_ONLINE_US", "60000000", NULL);
  fvm_counters before = counters();
  open_all_gates();
  CHECK_OK(fvm_stream_synchronize(stream));
  sleep_for(20 * MILLISECOND);
  CHECK_EQ(GROWTH(before, worker_sleeps), 0);
}
