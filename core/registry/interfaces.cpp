#include "core/registry/interfaces.hpp"

#include <m3d/activation.h>
#include <m3d/command.h>
#include <m3d/communicator.h>
#include <m3d/curriculum.h>
#include <m3d/download.h>
#include <m3d/format.h>
#include <m3d/fusion.h>
#include <m3d/importer.h>
#include <m3d/kernels.h>
#include <m3d/layer.h>
#include <m3d/logger.h>
#include <m3d/merger.h>
#include <m3d/op.h>
#include <m3d/optimizer.h>
#include <m3d/pipeline.h>
#include <m3d/position.h>
#include <m3d/profiler.h>
#include <m3d/schedule.h>
#include <m3d/sharder.h>
#include <m3d/task.h>

#include <algorithm>

namespace m3d::core {

std::span<const Interface> interfaces() {
// `last` is the table's last function when it was first published, and stays so when the table grows.
#define SIZES(kind, last) offsetof(m3d_##kind, last) + sizeof(void*), sizeof(m3d_##kind)
#define NEEDS(kind, function) \
  { #function, offsetof(m3d_##kind, function) }
  static const std::vector<Interface> all{
      {M3D_ACTIVATION_KIND, SIZES(activation, build), {NEEDS(activation, build)}},
      {M3D_COMMAND_KIND, SIZES(command, run), {NEEDS(command, run)}},
      {M3D_COMMUNICATOR_KIND,
       SIZES(communicator, abort),
       {NEEDS(communicator, connect), NEEDS(communicator, group), NEEDS(communicator, exchange),
        NEEDS(communicator, abort)}},
      {M3D_CURRICULUM_KIND, SIZES(curriculum, length), {NEEDS(curriculum, length)}},
      {M3D_DATASET_KIND,
       SIZES(dataset, describe),
       {NEEDS(dataset, layout), NEEDS(dataset, check), NEEDS(dataset, prepare), NEEDS(dataset, open),
        NEEDS(dataset, announce), NEEDS(dataset, read)}},
      {M3D_DEVICE_KIND,
       SIZES(device, destroy_recording),
       {NEEDS(device, describe), NEEDS(device, allocate), NEEDS(device, deallocate), NEEDS(device, copy),
        NEEDS(device, create_stream), NEEDS(device, destroy_stream), NEEDS(device, create_event),
        NEEDS(device, destroy_event), NEEDS(device, record), NEEDS(device, wait)}},
      {M3D_DOWNLOAD_KIND, SIZES(download, fetch), {NEEDS(download, fetch)}},
      {M3D_FORMAT_KIND,
       SIZES(format, close),
       {NEEDS(format, open), NEEDS(format, column), NEEDS(format, select), NEEDS(format, next),
        NEEDS(format, close)}},
      {M3D_FUSION_KIND, SIZES(fusion, fuse), {NEEDS(fusion, fuse)}},
      {M3D_IMPORTER_KIND,
       SIZES(importer, finish),
       {NEEDS(importer, defaults), NEEDS(importer, check), NEEDS(importer, select), NEEDS(importer, read),
        NEEDS(importer, finish)}},
      {M3D_KERNELS_KIND, SIZES(kernels, kernel), {NEEDS(kernels, kernel)}},
      {M3D_LAYER_KIND, SIZES(layer, build), {NEEDS(layer, build)}},
      {M3D_LOGGER_KIND,
       SIZES(logger, end),
       {NEEDS(logger, begin), NEEDS(logger, record), NEEDS(logger, end)}},
      {M3D_MERGER_KIND, SIZES(merger, merge), {NEEDS(merger, merge)}},
      {M3D_NORMALIZER_KIND, SIZES(layer, build), {NEEDS(layer, build)}},
      {M3D_OP_KIND, SIZES(op, share), {NEEDS(op, infer)}},
      {M3D_OPTIMIZER_KIND, SIZES(optimizer, build), {NEEDS(optimizer, build)}},
      {M3D_PIPELINE_KIND, SIZES(pipeline, order), {NEEDS(pipeline, chunks), NEEDS(pipeline, order)}},
      {M3D_POSITION_KIND, SIZES(position, build), {NEEDS(position, build)}},
      {M3D_PROFILER_KIND, SIZES(profiler, report), {NEEDS(profiler, wants), NEEDS(profiler, report)}},
      {M3D_SCHEDULE_KIND, SIZES(schedule, rate), {NEEDS(schedule, rate)}},
      {M3D_SHARDER_KIND, SIZES(sharder, overlap), {NEEDS(sharder, place), NEEDS(sharder, overlap)}},
      {M3D_TASK_KIND, SIZES(task, judge), {NEEDS(task, build), NEEDS(task, count)}},
      {M3D_TOKENIZER_KIND,
       SIZES(tokenizer, last_cut),
       {NEEDS(tokenizer, describe), NEEDS(tokenizer, encode), NEEDS(tokenizer, decode),
        NEEDS(tokenizer, continues_word), NEEDS(tokenizer, last_cut)}}};
#undef NEEDS
#undef SIZES
  return all;
}

const Interface* find_interface(std::string_view name) {
  const auto found = std::ranges::find(interfaces(), name, &Interface::name);
  return found != interfaces().end() ? &*found : nullptr;
}

std::string kind_of(std::string_view interface_name) {
  const std::string_view unversioned = interface_name.substr(0, interface_name.find('/'));
  return std::string(unversioned.substr(unversioned.find('.') + 1));
}

}  // namespace m3d::core
