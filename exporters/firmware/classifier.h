/* The classifier, for C and C++. Start it once, test it, and then classify each frame. */
#ifndef CLASSIFIER_H
#define CLASSIFIER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In a static arena of MODEL_ARENA_BYTES. False if this board's kernels need more. */
bool classifier_start(void);

/* The same in your own arena, such as from malloc or in PSRAM, which must outlive its use. */
bool classifier_start_in(uint8_t *arena, size_t bytes);

/* Whether the model's bytes are intact, and a stored image gives the logits that it gave when the
   model was made. False before a start. */
bool classifier_self_test(void);

/* The name of the frame's class, or NULL if the model is unsure or could not run. */
const char *classify(const uint8_t *frame, int width, int height, model_format format);

/* The same for a frame whose rows start `row_bytes` apart. */
const char *classify_rows(const uint8_t *frame, int width, int height, int row_bytes,
                          model_format format);

/* Times one image by your clock. Print the line that it gives, save the output to a file, and give
   that to `pipeline report RUN --measurements FILE`. */
const char *classifier_timing(uint32_t (*microseconds)(void));

#ifdef __cplusplus
}
#endif

#endif
