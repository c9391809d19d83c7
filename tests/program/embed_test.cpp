// libm3d gives what the program gives.

#include <m3d/embed.h>

#include <m3d/error.hpp>
#include <nlohmann/json.hpp>
#include <thread>

#include "tests/program/project.hpp"

namespace m3d::test {
namespace {

m3d_attribute text_option(const char* name, const char* text) {
  return {.name = name, .form = M3D_TEXT, .text = text};
}
m3d_attribute integer_option(const char* name, int64_t value) {
  return {.name = name, .form = M3D_INTEGER, .integer = value};
}

/// A request that keeps all that it is given.
struct Listener {
  explicit Listener(std::vector<m3d_attribute> given = {}) : options(std::move(given)) {}

  std::vector<m3d_attribute> options;
  std::vector<double> losses;
  std::size_t stop_after = 0;
  std::string output, messages;
  m3d_request request{sizeof(m3d_request),
                      options.data(),
                      options.size(),
                      this,
                      [](void* context, const m3d_record* record) -> uint32_t {
                        auto& self = *static_cast<Listener*>(context);
                        for (uint64_t i = 0; i < record->metric_count; ++i) {
                          if (std::string_view(record->metrics[i].name) == "loss")
                            self.losses.push_back(record->metrics[i].number);
                        }
                        return self.losses.size() == self.stop_after ? 1 : 0;
                      },
                      [](void* context, const char* text, uint64_t bytes) {
                        static_cast<Listener*>(context)->output.append(text, bytes);
                      },
                      [](void* context, const char* text) {
                        static_cast<Listener*>(context)->messages += text + std::string("\n");
                      }};
};

class Embedding : public Project {
 protected:
  using Config = std::unique_ptr<m3d_config, decltype(&m3d_free_config)>;

  Embedding() { setenv("M3D_CACHE", (folder / "cache").c_str(), 1); }

  Config load(const std::string& run, const char* toml = nullptr, const char* file = "train.toml") const {
    const std::string assignment = "run.dir=" + (folder / run).string();
    const Listener listener(
        {text_option("set", assignment.c_str()), text_option("set", "optimizer.lr=0.01")});
    m3d_config* made = nullptr;
    call(m3d_load_config, (folder / file).c_str(), toml, &listener.request, &made);
    return {made, m3d_free_config};
  }

  std::vector<double> program_losses() const {
    EXPECT_TRUE(ends(m3d("run", {"optimizer.lr=0.01"}), 0));
    std::vector<double> losses;
    for (const std::string& loss : metric("loss")) losses.push_back(std::stod(loss));
    return losses;
  }
};

TEST_F(Embedding, PlansTrainsEvaluatesAndGeneratesAsTheProgramDoes) {
  const std::vector<double> expected = program_losses();
  const Config loaded = load("embedded");
  Listener planning({integer_option("ranks", 2), text_option("hardware", "h100")});
  call(m3d_plan, loaded.get(), &planning.request);
  EXPECT_EQ(planning.output, m3d("plan", {"--json", "--ranks", "2", "--hardware", "h100"}).out);

  Listener training;
  call(m3d_train, loaded.get(), &training.request);
  EXPECT_EQ(training.losses, expected);
  EXPECT_NE(training.messages.find("run: 6 steps"), std::string::npos);

  Listener scoring;
  call(m3d_evaluate, loaded.get(), &scoring.request);
  const double loss = nlohmann::json::parse(m3d("eval", {"--json"}).out).at("loss");
  EXPECT_EQ(scoring.losses, std::vector{loss});
  EXPECT_EQ(nlohmann::json::parse(scoring.output).at("loss"), loss);

  Listener writing({integer_option("tokens", 9)});
  call(m3d_generate, (folder / "embedded").c_str(), "49 is", &writing.request);
  EXPECT_EQ(writing.output,
            run_m3d({.arguments = {"generate", "runs/train", "--prompt", "49 is", "--tokens", "9"},
                     .folder = folder.path()})
                .out);
}

TEST_F(Embedding, ACallbackStopsARunOfSeveralRanksWhichThenResumes) {
  const Config loaded = load("embedded");
  Listener unbroken({integer_option("ranks", 2)});
  call(m3d_train, load("unbroken").get(), &unbroken.request);
  Listener listener({integer_option("ranks", 2)});
  listener.stop_after = 2;
  call(m3d_train, loaded.get(), &listener.request);
  EXPECT_EQ(listener.losses.size(), 2);
  call(m3d_train, loaded.get(), &listener.request);
  EXPECT_EQ(listener.losses, unbroken.losses);
}

TEST_F(Embedding, TextStandsForAFileAndCallsOverlap) {
  const std::vector<double> expected = program_losses();
  std::array<Listener, 2> listeners;
  const std::array configs{load("a", config, "absent.toml"), load("b", config, "absent.toml")};
  {
    const std::jthread other([&] { m3d_train(configs[1].get(), &listeners[1].request, nullptr); });
    call(m3d_train, configs[0].get(), &listeners[0].request);
  }
  for (const Listener& listener : listeners) EXPECT_EQ(listener.losses, expected);
  Listener scoring;
  call(m3d_evaluate, configs[0].get(), &scoring.request);
  EXPECT_EQ(scoring.losses.size(), 1);
}

TEST_F(Embedding, MistakesComeBackWithTheirCodeAndPlace) {
  const auto refusal = [](const auto& attempt) {
    try {
      attempt();
    } catch (const Error& error) {
      return error.status() == M3D_BAD_INPUT ? std::string(error.what()) : "another status";
    }
    return std::string("accepted");
  };
  EXPECT_TRUE(refusal([&] {
                load("a", "[model]\nlayer = 2");
              }).ends_with(R"(train.toml:2: unknown key "model.layer"; did you mean "layers"?)"));
  const Listener misspelt({integer_option("rank", 2)});
  EXPECT_EQ(refusal([&] { call(m3d_train, load("a").get(), &misspelt.request); }),
            R"(unknown key "rank"; did you mean "ranks"?)");
  EXPECT_EQ(refusal([] { call(m3d_train, nullptr, nullptr); }), "the config is NULL");
  EXPECT_EQ(m3d_load_config("train.toml", "", nullptr, nullptr, nullptr), M3D_BAD_INPUT);
  EXPECT_EQ(m3d_generate(nullptr, "", nullptr, nullptr), M3D_BAD_INPUT);
}

}  // namespace
}  // namespace m3d::test
