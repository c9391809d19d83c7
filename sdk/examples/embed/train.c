// Trains through libm3d until the loss is below 2.5, and then has the model continue a text.
//
//   train train.toml RUN_FOLDER

#include <m3d/embed.h>
#include <stdio.h>
#include <string.h>

static uint32_t on_metrics(void* context, const m3d_record* record) {
  const double* enough = context;
  for (uint64_t i = 0; i < record->metric_count; ++i) {
    const m3d_attribute* metric = &record->metrics[i];
    if (strcmp(metric->name, "loss") != 0) continue;
    printf("loss %.6f\n", metric->number);
    return metric->number < *enough;  // Not 0: save and stop.
  }
  return 0;
}

static void on_output(void* context, const char* text, uint64_t bytes) {
  (void)context;
  fwrite(text, 1, bytes, stdout);
}

static void on_error(void* context, const char* message) {
  (void)context;
  fprintf(stderr, "%s\n", message);
}

int main(int argc, char** argv) {
  if (argc != 3) return fputs("usage: train FILE RUN_FOLDER\n", stderr), 2;
  char folder[4096];
  snprintf(folder, sizeof folder, "run.dir='%s'", argv[2]);
  double enough = 2.5;
  const m3d_sink errors = {NULL, on_error};
  const m3d_attribute set = {.name = "set", .form = M3D_TEXT, .text = folder};
  const m3d_request loading = {.size = sizeof loading, .options = &set, .option_count = 1};
  const m3d_request running = {
      .size = sizeof running, .context = &enough, .on_metrics = on_metrics, .on_output = on_output};

  m3d_config* config = NULL;
  m3d_status status = m3d_load_config(argv[1], NULL, &loading, &config, &errors);
  if (status == M3D_OK) status = m3d_train(config, &running, &errors);
  if (status == M3D_OK) status = m3d_generate(argv[2], "The ", &running, &errors);
  m3d_free_config(config);
  return status;
}
