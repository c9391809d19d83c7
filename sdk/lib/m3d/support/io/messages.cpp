#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <m3d/support/io/messages.hpp>
#include <m3d/support/text/redaction.hpp>

namespace m3d::io {
namespace {

bool understands_escapes(std::FILE* file) {
  const char* term = std::getenv("TERM");
  return file != nullptr && isatty(fileno(file)) != 0 && term != nullptr && std::string_view(term) != "dumb";
}

/// `storage` is used only if there is a URL.
std::string_view printable(std::string_view text, std::string& storage) {
  return text.find("://") == std::string_view::npos ? text : std::string_view(storage = redact_message(text));
}

/// While it lives, a write of this thread to a pipe without a reader only fails. A message is no result, so
/// to lose one must not end the program.
class PipeGuard {
 public:
  PipeGuard() {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_, &before_);
  }
  PipeGuard(const PipeGuard&) = delete;
  PipeGuard& operator=(const PipeGuard&) = delete;
  ~PipeGuard() {
    const timespec at_once{};
    sigtimedwait(&pipe_, nullptr, &at_once);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t pipe_{};
  sigset_t before_{};
};

}  // namespace

Messages::Messages(std::FILE* file) : file_(file), terminal_(understands_escapes(file)) {}

Messages::~Messages() { erase(); }

void Messages::erase() {
  if (showing_) std::fputs("\r\033[K", file_);
  showing_ = false;
}

void Messages::note(std::string_view text) {
  if (file_ == nullptr && !listener_) return;
  std::string redacted;
  text = printable(text, redacted);
  const std::lock_guard lock(mutex_);
  if (listener_) return listener_(text);
  const PipeGuard guard;
  erase();
  std::fprintf(file_, "%.*s\n", static_cast<int>(text.size()), text.data());
  std::fflush(file_);
  last_ = Clock::now();
}

void Messages::progress(std::string_view text) {
  using namespace std::chrono_literals;
  const std::lock_guard lock(mutex_);
  if (text.empty() || file_ == nullptr) return erase();
  const Clock::time_point now = Clock::now();
  if (terminal_ ? showing_ && now - last_ < 100ms : now - last_ < 5s) return;
  last_ = now;
  std::string redacted;
  text = printable(text, redacted);
  const PipeGuard guard;
  // Wrapping is off while the line is written: a wrapped line could not be replaced.
  std::fprintf(file_, terminal_ ? "\r\033[K\033[?7l%.*s\033[?7h" : "%.*s\n", static_cast<int>(text.size()),
               text.data());
  std::fflush(file_);
  showing_ = terminal_;
}

}  // namespace m3d::io
