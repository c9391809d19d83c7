// The host's side of the services in host.h and parameter.h.

#include <m3d/catalog.h>
#include <m3d/inventory.h>

#include "core/base/sized.hpp"
#include "core/registry/host.hpp"
#include "core/registry/library.hpp"

namespace m3d::core {
namespace {

Component& caller(const m3d_context* context) { return *static_cast<Component*>(context->host); }
Host& host(const m3d_context* context) { return caller(context).host(); }

constexpr m3d_components components{
    sizeof(m3d_components),
    [](const m3d_context* context, const m3d_child* child, m3d_instance* instance, const m3d_sink* sink) {
      return guard(sink, [&] {
        *instance = caller(context)
                        .create_child(read_sized(child, &m3d_child::argument_count, "m3d_child"))
                        .instance();
      });
    },
    [](const m3d_context* context, const char* path) noexcept {
      host(context).reads().note_setting(caller(context).declaration(), path);
      return host(context).view_setting(path);
    }};

constexpr m3d_threads threads{
    sizeof(m3d_threads),
    [](const m3d_context* context) -> int32_t { return host(context).threads().count(); },
    [](const m3d_context* context, int64_t count, ThreadPool::Body body, void* argument) {
      host(context).threads().parallel_for(count, body, argument);
    }};

constexpr m3d_messages messages{
    sizeof(m3d_messages),
    [](const m3d_context* context, const char* text) { host(context).messages().note(text); },
    [](const m3d_context* context, const char* text) { host(context).messages().progress(text); }};

constexpr m3d_parameters parameters{
    sizeof(m3d_parameters), [](const m3d_context* context, const m3d_parameter* parameter,
                               m3d_parameter_id* id, const m3d_sink* sink) {
      return guard(sink, [&] {
        if (caller(context).started())
          throw failure("a parameter can be declared only while its component is created");
        *id = host(context).parameters().declare(
            caller(context).path(), read_sized(parameter, &m3d_parameter::flags, "m3d_parameter"));
      });
    }};

constexpr m3d_catalog offers{
    sizeof(m3d_catalog), [](const m3d_context* context, const char* interface_name,
                            void (*visit)(void*, const m3d_offer*), void* argument, const m3d_sink* sink) {
      return guard(sink, [&] {
        for (const ComponentSpec* spec : host(context).catalog().of_kind(kind_of(interface_name))) {
          const OptionView facts(spec->provides);
          const m3d_offer offer{sizeof(m3d_offer), spec->name.c_str(),
                                spec->built_in ? nullptr : spec->folder.c_str(), facts.raw()};
          visit(argument, &offer);
        }
      });
    }};

constexpr m3d_inventory inventory{
    sizeof(m3d_inventory), [](const m3d_context* context, m3d_parameter_id id) -> const m3d_parameter* {
      const std::deque<Parameter>& all = host(context).parameters().all();
      return id > 0 && id <= all.size() ? &all[id - 1].declared : nullptr;
    }};

}  // namespace

const void* find_service(const m3d_context* context, const char* name) {
  const std::string_view wanted = name;
  if (wanted == M3D_COMPONENTS) return &components;
  if (wanted == M3D_THREADS) return &threads;
  if (wanted == M3D_INVENTORY && host(context).options().model.choice != nullptr) return &inventory;
  if (wanted == M3D_MESSAGES) return &messages;
  if (wanted == M3D_PARAMETERS) return &parameters;
  if (wanted == M3D_CATALOG) return &offers;
  const auto added = host(context).services.find(wanted);
  return added != host(context).services.end() ? added->second : nullptr;
}

}  // namespace m3d::core
