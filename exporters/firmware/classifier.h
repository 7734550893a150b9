/* The model, for C and C++. Start it once, test it, and then give it each frame. */
#ifndef CLASSIFIER_H
#define CLASSIFIER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Starts the model in a static arena of MODEL_ARENA_BYTES. Returns false if the model needs a
   larger arena on this board. */
bool classifier_start(void);

/* Starts the model in your own arena, such as one from malloc or in PSRAM. Keep the arena for as
   long as you use the classifier. */
bool classifier_start_in(uint8_t *arena, size_t bytes);

/* Returns true if the model's bytes are intact, and a generated test image gives the logits that it
   gave when the model was made. Returns false if the classifier has not been started. */
bool classifier_self_test(void);

$task

/* Times the network on one image by your clock, and returns a line of text. Print the line, save it
   to a file, and give the file to `pipeline report RUN --measurements FILE`. The time leaves out
   resizing a frame, so for your frame rate, time your own calls. */
const char *classifier_timing(uint32_t (*microseconds)(void));

#ifdef __cplusplus
}
#endif

#endif
