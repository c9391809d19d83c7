// Demanding one failure, and not just any.
#pragma once

#include <gmock/gmock.h>

#include <csignal>

/// Expects a statement to throw `Type` with a message that holds `text`.
#define M3D_EXPECT_ERROR(statement, Type, text) \
  EXPECT_THAT([&] { statement; }, ::testing::ThrowsMessage<Type>(::testing::HasSubstr(text)))

/// Expects a statement to touch memory that it may not. A sanitizer's handler would turn that into an exit.
#define M3D_EXPECT_SEGFAULT(statement) \
  EXPECT_EXIT((std::signal(SIGSEGV, SIG_DFL), [&] { statement; }()), ::testing::KilledBySignal(SIGSEGV), "")
