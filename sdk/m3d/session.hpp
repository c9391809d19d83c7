/// @file
/// Using a trained model from a command. See m3d_sessions.
///
///     m3d::ConfigRequest request{"train.toml"};
///     request.set("model.from", "runs/train");
///     request.open(context, [](const m3d::Session& session) { session.score(M3D_SPLIT_TEST); });
#pragma once

#include <m3d/session.h>

#include <m3d/context.hpp>

namespace m3d {

/// One rank's hold on a loaded model. All ranks must make the same calls. See m3d_session.
class Session {
 public:
  explicit Session(const m3d_session* raw) : raw_(raw) {}  ///< Borrows the host's.

  int64_t rank() const { return raw_->rank; }             ///< From 0.
  bool judges() const { return raw_->judges != 0; }       ///< Whether the task scores each sample.
  Option config() const { return Option(raw_->config); }  ///< All of it, with its defaults.
  /// For m3d::Tokenizer. Absent if the data needs none.
  const m3d_instance& tokenizer() const { return raw_->tokenizer; }
  /// The dataset's, at the full length.
  const m3d_sample_layout& layout() const { return *raw_->layout; }

  /// Scores each example of a held-out split once. The result lives until the session's next call.
  const m3d_scores& score(m3d_split split) const {
    const m3d_scores* scores = nullptr;
    call(raw_->score, raw_, split, &scores);
    return *scores;
  }
  /// The sample's rows of M3D_RESULTS, which live until the session's next call. See m3d_session::infer.
  std::span<const double> infer(const void* const* fields, int64_t length) const {
    const m3d_outcome* outcome = nullptr;
    call(raw_->infer, raw_, fields, length, &outcome);
    return {outcome->results, static_cast<std::size_t>(outcome->result_count)};
  }
  /// Prepares the data, and returns the samples in an epoch of a split. It needs ABI 1.1.
  int64_t open_split(m3d_split split) const {
    if (!M3D_HAS(m3d_session, raw_, read)) throw failure("reading samples needs a newer m3d");
    int64_t samples = 0;
    call(raw_->open_split, raw_, split, &samples);
    return samples;
  }
  /// Writes a sample of an open split, and returns its length. See m3d_session::read.
  int64_t read(m3d_split split, int64_t index, void* const* fields) const {
    int64_t length = 0;
    call(raw_->read, raw_, split, index, fields, &length);
    return length;
  }

 private:
  const m3d_session* raw_;
};

/// Names a config, as a command line does. See m3d_config_request.
struct ConfigRequest {
  std::string file;                      ///< Empty for none.
  std::vector<std::string> assignments;  ///< As for `--set`.
  int64_t ranks = 0;  ///< As for `--ranks`. 0 takes a launcher's, or else the fewest that the layout needs.

  /// Adds an assignment to a key by its full path, such as "train.batch".
  void set(std::string_view key, int64_t value) { assignments.push_back(concat(key, "=", value)); }
  /// The text stays text, whatever it holds.
  void set(std::string_view key, std::string_view text) {
    std::string quoted;
    for (const char c : text) {
      constexpr std::string_view digits = "0123456789ABCDEF";
      const auto code = static_cast<unsigned char>(c);
      const bool plain = code >= ' ' && code != 0x7F && c != '"' && c != '\\';
      quoted += plain ? std::string(1, c)
                      : concat("\\u00", digits.substr(code / 16, 1), digits.substr(code % 16, 1));
    }
    assignments.push_back(concat(key, "=\"", quoted, "\""));
  }

  /// The config, without loading a model. It lives as long as the command. See m3d_sessions::read.
  Option read(const Context& command) const {
    const m3d_option* config = nullptr;
    send(command, &m3d_sessions::read, &config);
    return Option(config);
  }
  /// Starts the ranks, loads the model and calls `body(session)` on each: at once, if they are threads.
  template <class Body>
  void open(const Context& command, Body body) const {
    send(command, &m3d_sessions::open, &run_body<Body>, static_cast<void*>(&body));
  }
  /// Calls `body(session)` on one rank that has the data and no weights. It needs ABI 1.1.
  template <class Body>
  void open_data(const Context& command, Body body) const {
    if (!M3D_HAS(m3d_sessions, &command.service<m3d_sessions>(M3D_SESSIONS), open_data))
      throw failure("reading samples needs a newer m3d");
    send(command, &m3d_sessions::open_data, &run_body<Body>, static_cast<void*>(&body));
  }

 private:
  template <class Body>
  static m3d_status run_body(void* body, const m3d_session* session, const m3d_sink* sink) {
    return guard(sink, [&] { (*static_cast<Body*>(body))(Session(session)); });
  }
  template <class Function, class... Arguments>
  void send(const Context& command, Function m3d_sessions::*function, Arguments... arguments) const {
    std::vector<const char*> texts(assignments.size());
    for (std::size_t i = 0; i < texts.size(); ++i) texts[i] = assignments[i].c_str();
    const m3d_config_request raw{sizeof(raw), file.empty() ? nullptr : file.c_str(), texts.data(),
                                 texts.size(), ranks};
    call(command.service<m3d_sessions>(M3D_SESSIONS).*function, command.raw(), &raw, arguments...);
  }
};

}  // namespace m3d
