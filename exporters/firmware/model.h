/* A model for a microcontroller. Plain C99; it needs no library. */
#ifndef MODEL_H
#define MODEL_H

#include <stdbool.h>
#include <stdint.h>

#ifdef ESP_PLATFORM
#include "sdkconfig.h"
#endif

#if defined(__GNUC__) || defined(__ICCARM__) || defined(__CC_ARM)
#define MODEL_ALIGNED __attribute__((aligned(16)))
#elif defined(_MSC_VER)
#define MODEL_ALIGNED __declspec(align(16))
#else
#error "Define MODEL_ALIGNED as this compiler's way to align an array to 16 bytes."
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The input is int8, height x width x channels, and each value is a pixel's value minus 128. */
#define MODEL_HEIGHT $height
#define MODEL_WIDTH $width
#define MODEL_CHANNELS $channels
#define MODEL_CLASSES $class_count

/* The edges of the region that the model looks at, in millionths of the frame's width or height.
   model_prepare cuts this region out, so always give it the whole frame. */
#define MODEL_CROP_LEFT $crop_left
#define MODEL_CROP_TOP $crop_top
#define MODEL_CROP_RIGHT $crop_right
#define MODEL_CROP_BOTTOM $crop_bottom

$runtime

/* The checksum of model.int8.tflite, by which a report knows a timing of this model. */
#define MODEL_SHA256 "$sha256"
/* An answer with a lower probability is unsure. A point with a lower one is left out. */
#define MODEL_UNSURE_BELOW $unsure_below
#define MODEL_MAX_FRAME_SIDE 8192

/* The names are in UTF-8. */
extern const char *const model_class_names[MODEL_CLASSES];

typedef enum {
    MODEL_RGB888,           /* Three bytes a pixel, red first. */
    MODEL_RGB565,           /* Two bytes a pixel, the low one first. */
    MODEL_RGB565_HIGH_FIRST, /* The high byte first, as many cameras send it. */
    MODEL_GREY,             /* One byte a pixel. */
    MODEL_BGR888,           /* Three bytes a pixel, blue first. */
    MODEL_YUV422            /* Y, U, Y, V for each two pixels: BT.601, with Y from 16 to 235. */
} model_format;

/* Crop and resize a whole frame into the model's input, as training did. A value may differ from
   Python's by one level, so the two can answer a close call differently. Rows follow each other
   with no gap. Returns 0, or -1 if a side is not from 1 to MODEL_MAX_FRAME_SIDE or the format is
   unknown, or if a frame in YUV422 has an odd width. */
int model_prepare(const uint8_t *frame, int width, int height, model_format format, int8_t *input);

/* Like model_prepare, for rows that start `row_bytes` apart. A `row_bytes` of 0 means no gap.
   Also returns -1 if the rows would overlap. */
int model_prepare_rows(const uint8_t *frame, int width, int height, int row_bytes,
                       model_format format, int8_t *input);

/* These do the same, one row of the input at a time. The first returns what model_prepare_rows would. */
typedef struct {
    const uint8_t *pixels;
    int32_t width, height, row_bytes;
    model_format format;
} model_frame;
int model_frame_of(const uint8_t *pixels, int width, int height, int row_bytes, model_format format,
                   model_frame *frame);
void model_prepare_row(const model_frame *frame, int y, int8_t *input);

/* These make up the self-test. model_is_intact says whether the weights have the right CRC-32, which
   model_checksum computes byte by byte. model_test_input writes a generated image as the model's
   input, and model_test_matches says whether an output is the one that this image should give. */
int model_is_intact(void);
uint32_t model_checksum(uint32_t crc, uint8_t byte);
void model_test_input(int8_t *input);
void model_test_row(int y, int8_t *input);
int model_test_matches(const int8_t *output);

$task

#ifdef __cplusplus
}
#endif

#endif
