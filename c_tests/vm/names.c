// Names and failure messages reach the user as whole characters, and a name cannot break its message's line.
#include "fixture.h"

static void check_failure(const char *name, const char *message, const char *expected) {
  fvm_tensor *x = new_word(stream, 0);
  RUN(stream, .name = name, .out = x, .failure = message);
  CHECK_ITEM_ERROR(x, NULL, FVM_ERR_OP_FAILED, expected);
  CHECK(!strstr(fvm_last_error(), "\uFFFD"));
}

static char *repeat(char *text, const char *piece, int count) {
  while (count--) strcat(text, piece);
  return text;
}

WORKER_TEST(text_that_is_too_long_is_cut_between_characters) {
  check_failure(repeat((char[200]){""}, "é", 40), "oops", "é' failed");
  check_failure(repeat((char[200]){""}, "😀", 20), "oops", "😀' failed");
  check_failure("solve", repeat((char[1000]){"a"}, "行", 300), "行");
  stream = new_stream_with(test_device, STREAM_OPTIONS(.name = repeat((char[200]){""}, "é", 40)));
  check_failure("solve", "oops", "é': oops");
}

WORKER_TEST(control_characters_in_a_name_are_escaped) {
  check_failure("two\nlines\033[2J", "oops", "op 'two\\nlines\\u{1b}[2J' failed");
  stream = new_stream_with(test_device, STREAM_OPTIONS(.name = "tab\tand größe"));
  check_failure("solve", "oops", "stream 'tab\\tand größe'");
}
