// The host's side of session.h.
#pragma once

#include <m3d/session.h>

#include "core/base/messages.hpp"
#include "core/config/config.hpp"
#include "core/registry/option_view.hpp"

namespace m3d::cli {

class Sessions {
 public:
  Sessions(const core::Installation& installation, core::Messages& messages);
  Sessions(const Sessions&) = delete;
  Sessions& operator=(const Sessions&) = delete;
  ~Sessions() = default;

  const m3d_sessions* service() const { return &service_; }
  /// True if a rank has printed the error that ended a session, so that nothing is left to say.
  bool reported() const { return reported_; }

 private:
  struct Service : m3d_sessions {
    Sessions* owner;
  };

  static Sessions& of(const m3d_context* context);
  core::Setting written(const m3d_config_request& request) const;
  const m3d_option* read(const m3d_config_request& request);
  void open(const m3d_config_request& request, bool with_weights, m3d_session_body* body, void* argument);

  const core::Installation& installation_;
  core::Messages& messages_;
  Service service_;
  bool reported_ = false;
  std::deque<core::OptionView> configs_;
};

}  // namespace m3d::cli
