// Finds the rendezvous from the variables of torchrun, Slurm or MPI.
#include "rendezvous.hpp"

#include <cstdlib>
#include <m3d/support/text/ascii.hpp>

namespace m3d::tcp {
namespace {

/// The value of the first of these variables that has one.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

uint64_t number(std::initializer_list<const char*> names) {
  const std::string text = variable(names);
  if (const auto value = text::parse_integer<uint64_t>(text); value || text.empty()) return value.value_or(0);
  throw bad_input(*names.begin(), " is \"", text, "\", but must be a whole number");
}

/// "rack[2-3]-node[07-09,12],spare" starts with "rack2-node07".
std::string first_host(std::string_view list) {
  std::string host;
  while (true) {
    const std::size_t stop = list.find_first_of(",[");
    host += list.substr(0, stop);
    const std::size_t close = list.find(']', stop);
    if (close == std::string_view::npos || list[stop] == ',') return host;
    host += list.substr(stop + 1, list.find_first_of(",-]", stop) - stop - 1);
    list.remove_prefix(close + 1);
  }
}

bool on_one_node(const m3d_job& job) {
  const std::string_view launcher = job.launcher;
  if (launcher == "slurm")
    return variable({"SLURM_STEP_NUM_NODES", "SLURM_JOB_NUM_NODES", "SLURM_NNODES"}) == "1";
  const char* name = launcher == "torchrun" ? "LOCAL_WORLD_SIZE"
                     : launcher == "mpich"  ? "MPI_LOCALNRANKS"
                                            : "OMPI_COMM_WORLD_LOCAL_SIZE";
  return variable({name}) == concat(job.ranks);
}

std::string given_secret() {
  constexpr std::size_t shortest = 16;  // A recorded handshake allows offline guessing.
  std::string secret = variable({"M3D_JOB_SECRET"});
  if (!secret.empty() && secret.size() < shortest) {
    throw bad_input("M3D_JOB_SECRET has ", secret.size(), " characters, but needs at least ", shortest,
                    "; `openssl rand -hex 32` makes one");
  }
  return secret;
}

SharedFolders shared_folders(const Context& context, const m3d_job& job) {
  const std::string temporary = variable({"TMPDIR"});
  std::vector<std::string> others{temporary.empty() ? "/tmp" : temporary, variable({"HOME"}), "."};
  for (const char* key : {"run.dir", "model.from"}) {
    if (const Option folder = context.setting(key)) others.push_back(folder.text());
  }
  return {M3D_HAS(m3d_job, &job, folder) && job.folder != nullptr ? job.folder : "", others};
}

}  // namespace

Rendezvous find_rendezvous(const Context& context, const m3d_job& job) {
  const bool slurm = std::string_view(job.launcher) == "slurm";
  Rendezvous rendezvous{context["host"].text(), static_cast<int>(context["port"].integer()),
                        concat(job.ranks, " ranks"), context["interface"].text()};
  if (rendezvous.interface.empty()) {
    const std::string names = variable({"GLOO_SOCKET_IFNAME"});
    rendezvous.interface = names.substr(0, names.find(','));
  }

  if (rendezvous.host.empty()) rendezvous.host = on_one_node(job) ? "127.0.0.1" : variable({"MASTER_ADDR"});
  if (rendezvous.host.empty() && slurm) {
    rendezvous.host = first_host(variable({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"}));
  }
  if (rendezvous.host.empty()) throw declined("nothing says where rank 0 is; set MASTER_ADDR");

  uint64_t seed = number({"MASTER_PORT"});
  if (seed != 0) rendezvous.job += concat(" with MASTER_PORT ", seed);
  if (const uint64_t id = slurm ? number({"SLURM_JOB_ID", "SLURM_JOBID"}) : 0; id != 0) {
    const uint64_t step = number({"SLURM_STEP_ID", "SLURM_STEPID"});
    rendezvous.job += concat(" in the Slurm step ", id, ".", step);
    if (seed == 0) seed = id * 101 + step;
  }
  if (rendezvous.port == 0 && seed == 0)
    throw declined("nothing says which port the rendezvous uses; set MASTER_PORT");
  // torchrun itself listens on MASTER_PORT, and another job's often on the next. This is neither,
  // and is below the ports that the kernel gives to outgoing connections.
  if (rendezvous.port == 0) rendezvous.port = static_cast<int>(20000 + seed % 9000);
  rendezvous.secret = given_secret();
  rendezvous.folders = shared_folders(context, job);
  return rendezvous;
}

}  // namespace m3d::tcp
