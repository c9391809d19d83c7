// The host's side of the services that only commands get: session.h's models, and command.h's output.
#pragma once

#include <m3d/session.h>

#include "core/command/invocation.hpp"
#include "core/registry/host.hpp"

namespace m3d::core {

class CommandServices {
 public:
  explicit CommandServices(const Caller& caller) : caller_(caller) {}

  /// They must outlive the host.
  void offer(Host& host);
  /// True if a rank has printed the error that ended a session, so that nothing is left to say.
  bool reported() const { return reported_; }

 private:
  static CommandServices& of(const m3d_context* context);
  Setting written(const m3d_config_request& request) const {
    return caller_.read_config(request.file, {request.assignments, request.assignment_count});
  }
  void open(const m3d_config_request& request, bool with_weights, m3d_session_body* body, void* argument);

  const Caller& caller_;
  bool reported_ = false;
  std::deque<OptionView> configs_;
};

}  // namespace m3d::core
