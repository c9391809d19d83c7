#include "tests/support/host.hpp"

#include "core/config/config.hpp"
#include "core/config/toml.hpp"
#include "core/registry/host.hpp"
#include "tests/support/files.hpp"

namespace m3d::test {

struct TestHost::State {
  State(const std::string& toml, const std::filesystem::path& folder)
      : installation(core::find_installation(build_dir())),
        config(installation, core::parse_toml(toml, {.source = "train.toml", .folder = folder}), true),
        log(std::fopen((scratch / "notes").c_str(), "w"), &std::fclose),
        messages(log.get()),
        host(config, messages),
        root(host, config.root, nullptr, "") {}

  TempDir scratch;
  core::Installation installation;
  core::Config config;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> log;
  core::Messages messages;
  core::Host host;
  core::Component root;
};

TestHost::TestHost(const std::string& toml, const std::filesystem::path& folder) {
  try {
    state_ = std::make_unique<State>(toml, folder);
    state_->config.findings.raise("train.toml");
  } catch (const core::Error& error) {
    throw Error(error.status(), error.what());
  }
}

TestHost::~TestHost() = default;

Context TestHost::context() const { return Context(state_->root.context()); }

core::Host& TestHost::core() const { return state_->host; }

std::string TestHost::notes() const { return read_file(state_->scratch / "notes"); }

}  // namespace m3d::test
