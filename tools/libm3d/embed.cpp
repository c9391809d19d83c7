// The functions of m3d/embed.h. Each runs a command as the program does, with callbacks in place of its
// streams.

#include <dlfcn.h>
#include <m3d/embed.h>

#include <atomic>
#include <m3d/support/text/redaction.hpp>

#include "core/base/sized.hpp"
#include "core/config/toml.hpp"
#include "tools/planner/command.hpp"

struct m3d_config {
  m3d::core::Setting written;  ///< The file alone.
  std::vector<std::string> assignments;
};

namespace m3d::core {
namespace {

/// The plugins lie beside the library, so the tree can be moved.
const std::filesystem::path installed_prefix = [] {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&m3d_version), &library);
  std::error_code gone;
  return std::filesystem::canonical(library.dli_fname, gone).parent_path().parent_path();
}();

const char* required(const char* text, const char* name) {
  if (text == nullptr) throw bad_input("the {} is NULL", name);
  return text;
}

/// One call of the library.
class Call {
 public:
  explicit Call(const m3d_request* given)
      : request_(given != nullptr ? read_sized(given, &m3d_request::on_message, "m3d_request")
                                  : m3d_request{}),
        messages_(request_.on_message == nullptr ? Messages() : Messages([this](std::string_view text) {
          request_.on_message(request_.context, std::string(text).c_str());
        })) {
    caller.print = [this](std::string_view text) {
      if (request_.on_output != nullptr) request_.on_output(request_.context, text.data(), text.size());
    };
    caller.on_metrics = [this](const m3d_record& record) {
      if (request_.on_metrics != nullptr && request_.on_metrics(request_.context, &record) != 0)
        stopped_ = true;
    };
    caller.interrupted = [this] { return stopped_.load(); };
  }

  std::span<const m3d_attribute> options() const { return {request_.options, request_.option_count}; }

  void add(const std::string& name, Setting value) {
    value.given = true;
    value.place = written_.place;
    Setting* earlier = written_.find(name);
    if (earlier == nullptr) {
      written_.set(name, std::move(value));
      return;
    }
    if (earlier->form != M3D_LIST)
      written_.set(name, {.form = M3D_LIST, .given = true, .children = {*earlier}});
    earlier->children.push_back(std::move(value));
  }

  void add(const m3d_config* config) {
    if (config == nullptr) throw bad_input("the config is NULL");
    caller.loaded = &config->written;
    add("file", Setting::of_text(config->written.place.source));
    for (const std::string& assignment : config->assignments) add("set", Setting::of_text(assignment));
  }

  void run(const std::string& name) {
    for (const m3d_attribute& option : options()) {
      require_known(option);
      if (option.form == M3D_TEXT) required(option.text, "text of an option");
      add(required(option.name, "name of an option"), Setting::of(option));
    }
    Catalog catalog(installation_.plugin_folders);
    for (const Command& command : all_commands({run_command(), planning::plan_command()}, catalog)) {
      if (command.spec.name == name) return invoke(command, written_, std::move(catalog), caller);
    }
    throw Error(M3D_BAD_INPUT, catalog.explain_unknown("command", "", name));
  }

 private:
  m3d_request request_;
  Messages messages_;
  Installation installation_ = find_installation(installed_prefix);
  Setting written_{.place = {.command_line = true}};
  std::atomic<bool> stopped_ = false;

 public:
  Caller caller{installation_, messages_};
};

/// The sink may be NULL.
template <class Body>
m3d_status with_call(const m3d_request* request, const m3d_sink* sink, const Body& body) {
  Reasons reasons;
  const m3d_status status = guard(reasons.sink(), [&] {
    Call call(request);
    body(call);
  });
  if (status != M3D_OK && sink != nullptr && sink->write != nullptr)
    sink->write(sink->context, redact_message(reasons.text()).c_str());
  return status;
}

m3d_status run_on(const m3d_config* config, const char* name, bool json, const m3d_request* request,
                  const m3d_sink* sink) {
  return with_call(request, sink, [&](Call& call) {
    call.add(config);
    const auto is_graph = [](const m3d_attribute& option) {
      return option.name != nullptr && option.name == std::string_view("graph") && option.integer != 0;
    };
    if (json && std::ranges::none_of(call.options(), is_graph)) call.add("json", Setting::of_boolean(true));
    call.run(name);
  });
}

std::unique_ptr<m3d_config> load(Call& call, const std::string& file, const char* toml) {
  auto config = std::make_unique<m3d_config>();
  config->written =
      toml != nullptr
          ? parse_toml(toml, {.source = file, .folder = std::filesystem::path(file).parent_path()})
          : parse_toml_file(file);
  std::vector<const char*> assignments;
  for (const m3d_attribute& option : call.options()) {
    if (option.form != M3D_TEXT || std::string_view(required(option.name, "name of an option")) != "set")
      throw bad_input("m3d_load_config takes only the option \"set\", as text");
    config->assignments.emplace_back(assignments.emplace_back(required(option.text, "text of an option")));
  }
  call.caller.loaded = &config->written;
  Config(call.caller.installation, call.caller.read_config(file.c_str(), assignments), /*partial=*/true)
      .findings.raise(file);
  return config;
}

}  // namespace
}  // namespace m3d::core

using namespace m3d::core;

const char* m3d_version() { return version(); }

m3d_status m3d_load_config(const char* file, const char* toml, const m3d_request* request,
                           m3d_config** config, const m3d_sink* sink) {
  return with_call(request, sink, [&](Call& call) {
    if (config == nullptr) throw bad_input("the place for the config is NULL");
    *config = nullptr;
    // The caller may change its working directory before it uses the config.
    *config = load(call, std::filesystem::absolute(required(file, "file")), toml).release();
  });
}

void m3d_free_config(m3d_config* config) { delete config; }

m3d_status m3d_plan(const m3d_config* config, const m3d_request* request, const m3d_sink* sink) {
  return run_on(config, "plan", /*json=*/true, request, sink);
}

m3d_status m3d_train(const m3d_config* config, const m3d_request* request, const m3d_sink* sink) {
  return run_on(config, "run", /*json=*/false, request, sink);
}

m3d_status m3d_evaluate(const m3d_config* config, const m3d_request* request, const m3d_sink* sink) {
  return run_on(config, "eval", /*json=*/true, request, sink);
}

m3d_status m3d_generate(const char* model, const char* prompt, const m3d_request* request,
                        const m3d_sink* sink) {
  return with_call(request, sink, [&](Call& call) {
    call.add("model", Setting::of_text(required(model, "model")));
    call.add("prompt", Setting::of_text(required(prompt, "prompt")));
    call.run("generate");
  });
}
