/* Runs what `adjoin compile` made on the floats in x.bin, and writes its output's to y.bin. */

#include <stdio.h>

#include "layer.h"

int main(void) {
  static float x[LAYER_INPUT_0_LENGTH], y[LAYER_OUTPUT_0_LENGTH];
  adjoin_aot_instance* layer;
  if (fread(x, sizeof x, 1, fopen("x.bin", "rb")) != 1) return 1;
  if (adjoin_aot_open(layer_model(), "layer.weights", 0, &layer) != ADJOIN_AOT_OK) return 2;
  if (layer_run(layer, x, y) != ADJOIN_AOT_OK) return 3;
  adjoin_aot_close(layer);
  return fwrite(y, sizeof y, 1, fopen("y.bin", "wb")) == 1 ? 0 : 4;
}
