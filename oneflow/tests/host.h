// What the tests use to play a Python process that has loaded OneFlow. The shim is preloaded, and ONEFLOW_LIBRARY
// names the mock or, for the groups `wait` and `read`, the wheel's own library.
#ifndef FVM_ONEFLOW_TESTS_HOST_H
#define FVM_ONEFLOW_TESTS_HOST_H

#include <functional>
#include <string>

#include "harness.h"
#include "oneflow_abi.h"

// These two call OneFlow's function by name, as its own callers do.
bool oneflow_wait(const oneflow::SpinCounter &counter);
// A null `stream` stands for one of OneFlow's CPU streams.
void oneflow_copy(void *stream, void *dst, oneflow::DeviceType dst_type, const void *src, oneflow::DeviceType src_type,
                  size_t bytes);

// Waits on a counter that another thread zeroes after `milliseconds`.
void wait_for_worker(int milliseconds);

// Whether OneFlow is the mock, and one of the mock's counts of calls.
bool is_mock();
int mock_count(const char *name);

// Stands in for Python's GIL.
extern std::atomic<bool> gil_held;

// Runs `body` in a child process, which must succeed, and returns its stderr.
std::string stderr_of(const std::function<void()> &body);

#define CHECK_CONTAINS(text, part) \
  ((text).find(part) != std::string::npos ? (void)0 : FAIL("no \"%s\" in \"%s\"", part, (text).c_str()))

#endif
