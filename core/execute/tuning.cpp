#include "core/execute/tuning.hpp"

#include <m3d/support/io/file.hpp>
#include <m3d/support/text/decoder.hpp>
#include <nlohmann/json.hpp>

namespace m3d::core {

Tuning::Tuning(Setup& setup, World& world)
    : file_(std::filesystem::path(setup.options().run.dir.value) / "tuning.json") {
  world.together([&] {
    load();
    tune(setup);
  });
  const Choices own = std::exchange(choices_, {});
  // Where ranks timed one problem, the lowest decides.
  for (const std::string& text : world.gather(nlohmann::json(own).dump(), "sharing the kernels' choices"))
    choices_.merge(nlohmann::json::parse(text).get<Choices>());
  world.together([&] {
    if (choices_ != own) tune(setup);
  });
}

void Tuning::load() {
  if (std::error_code absent; !std::filesystem::exists(file_, absent)) return;
  try {
    choices_ = saved_ = nlohmann::json::parse(text::read_text_file(file_)).get<Choices>();
  } catch (const nlohmann::json::exception& error) {
    throw bad_input("{} is damaged ({}); delete it, and the kernels choose again", file_.string(),
                    error.what());
  }
}

void Tuning::tune(const Setup& setup) {
  std::vector<const Launch*> launches = setup.plan->training_kernels();
  std::erase_if(launches, [](const Launch* launch) { return launch->choice.kernel->tune == nullptr; });
  if (launches.empty()) return;
  m3d_tuner tuner{sizeof(m3d_tuner), this};
  tuner.find = [](void* host, const char* key) {
    const auto& self = *static_cast<const Tuning*>(host);
    const auto found = self.choices_.find(self.provider_ + key);
    return found != self.choices_.end() ? found->second : -1;
  };
  tuner.keep = [](void* host, const char* key, int64_t choice) {
    auto& self = *static_cast<Tuning*>(host);
    self.choices_[self.provider_ + key] = choice;
  };
  const Component& device = *setup.device;
  device.call(&m3d_device::create_stream, 0U, &tuner.stream);
  const auto destroy = [&](m3d_stream* stream) {
    device.table<m3d_device>().destroy_stream(device.self(), stream);
  };
  const std::unique_ptr<m3d_stream, decltype(destroy)> owner(tuner.stream, destroy);
  for (const Launch* launch : launches) {
    provider_ = launch->choice.provider->spec().name + ": ";
    Reasons reasons;
    launch->choice.provider->check(
        launch->choice.kernel->tune(launch->prepared, &launch->call, &tuner, reasons.sink()), reasons);
  }
}

bool Tuning::save() const {
  if (choices_ == saved_) return false;
  io::write_file(file_, nlohmann::json(choices_).dump(1) + "\n");
  return true;
}

}  // namespace m3d::core
