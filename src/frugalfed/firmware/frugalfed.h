/* frugalfed's core: predict, keep a few samples and go on learning, alone or in a fleet.
 *
 * It is C99, uses no heap and no writable global, and does no input or output. The caller owns one
 * ff_device. Never build it with -ffast-math, since a device must get the server's bits. */

#ifndef FRUGALFED_H
#define FRUGALFED_H

#include <stddef.h>
#include <stdint.h>

#include "frugalfed_model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The samples that a device keeps. */
#ifndef FF_SLOTS
#define FF_SLOTS FF_PILOT_SLOTS
#endif

/* Define this as 1 to give your own forward function to ff_start. It costs a copy of the model. */
#ifndef FF_OWN_FORWARD
#define FF_OWN_FORWARD 0
#endif

/* The floats that your forward function takes, and that are stored for each sample. */
#ifndef FF_SAMPLE_SIZE
#define FF_SAMPLE_SIZE FF_INPUTS
#endif

/* The most bytes in a frame, and the most scalars in one. */
#define FF_FRAME_SIZE 242
#define FF_MOST_SCALARS 54

typedef enum {
    FF_OK,
    /* A value is infinite, far outside its scale, or no category's number. */
    FF_BAD_ROW,
    /* The label is no class's number, or is far outside its scale. */
    FF_BAD_LABEL,
    /* The model is arriving in pieces, and cannot be used until it is whole. */
    FF_BUSY,
    /* There is no stored sample to learn from. */
    FF_EMPTY,
    /* The loss is no longer finite, so the model was left as it was. */
    FF_DIVERGED,
    /* The bytes are torn, or are not a saved state of this model. */
    FF_DAMAGED,
    /* The bytes are sound, and the device has a later state already. */
    FF_OLDER
} ff_result;

/* What the server last said to a device. */
typedef enum { FF_IN_RUN, FF_MAY_SLEEP, FF_RUN_ENDED, FF_REFUSED } ff_news;

/* One of the table's columns. A column of categories has their names, and one of numbers none. */
typedef struct {
    const char *name;
    const char *const *categories;
    double mean;
    double scale;
    /* The inputs that it takes. The second input of a number marks a blank. */
    uint16_t width;
} ff_column;

/* Turns one sample into FF_OUTPUTS outputs, with FF_PARAMETERS trainable floats. */
typedef void ff_forward(void *context, const float *parameters, const float *sample,
                        float *outputs);

/* The settings of a round. A server replaces them with its own. */
typedef struct {
    uint32_t key[2];
    uint32_t directions;
    float radius;
    float l2;
    float noise;
    float ageing;
    float crowding;
} ff_settings;

/* All that is saved. Every field has four bytes, so its layout is the same under any compiler. */
typedef struct {
    uint32_t format;
    uint32_t signature;
    uint32_t saves;
    uint32_t seed;
    /* The checksum of the server's settings, or 0 outside a fleet. */
    uint32_t run;
    /* How many of the run's scalars the model has had. */
    uint32_t version;
    ff_settings settings;
    /* The labelled samples: those that count in this run, and all so far for each class. */
    uint32_t arrivals;
    uint32_t counts[FF_OUTPUTS];
    /* The rows of the present block of scores, their marks, and the marks of the last whole one. */
    uint32_t scored;
    float marks;
    float told_marks;
    uint32_t stored;
    float labels[FF_SLOTS];
    float priorities[FF_SLOTS];
    float samples[FF_SLOTS][FF_SAMPLE_SIZE];
    float parameters[FF_PARAMETERS];
    uint32_t checksum;
} ff_state;

/* Local steps move a copy of the later layers, and only the outputs of the first. */
#define FF_FIRST_LAYER (FF_OWN_FORWARD ? 0 : FF_FIRST_UNITS * (FF_INPUTS + 1))
#define FF_COPIED (FF_PARAMETERS - FF_FIRST_LAYER)

typedef struct {
    ff_state state;
    /* Set this to have a gathering server say when the device may sleep. */
    uint8_t sleeps;
    /* Read this after ff_receive. */
    ff_news news;
    /* The rest is the core's own. */
    ff_forward *forward;
    void *context;
    /* The parameters that have come of a model in pieces, or 0 if it is whole. */
    uint32_t filled;
    /* For each sign of a direction, a bit from each of one step's directions. */
    uint16_t masks[FF_SIGNS];
    float scalars[FF_MOST_SCALARS];
    float sample[FF_SAMPLE_SIZE];
    float first_outputs[FF_SLOTS][FF_FIRST_UNITS];
    float layer_outputs[2][FF_WIDEST];
    float copy[FF_COPIED ? FF_COPIED : 1];
} ff_device;

/* Begins with the exported model. Give each device its own seed. `forward` and its `context` are
 * NULL unless FF_OWN_FORWARD is 1. */
void ff_start(ff_device *device, uint32_t seed, ff_forward *forward, void *context);

/* A row is FF_COLUMNS numbers in your own units, in the order of ff_column_at. A blank is NAN. A
 * category is its number from ff_category, and a date its seconds since 1970. */
const ff_column *ff_column_at(size_t column);

/* The number of a column's category, or NAN for one that the model lacks. */
double ff_category(size_t column, const char *name);

/* A class's name, and a label's class. The latter is -1 for a label that the model lacks. */
const char *ff_class_name(size_t index);
int ff_class(const char *label);

/* Writes the probability of each of FF_OUTPUTS classes, or else the one number in your units. */
ff_result ff_predict(ff_device *device, const double *row, double *answer);

/* Scores the model on a labelled row, and keeps the row if it is worth a slot. The label is a
 * class's number, or a number in your units. */
ff_result ff_offer(ff_device *device, const double *row, double label);

/* The same two, for a sample that is encoded already or that your own forward function takes. */
ff_result ff_predict_sample(ff_device *device, const float *sample, double *answer);
ff_result ff_offer_sample(ff_device *device, const float *sample, double label);

/* Does one round on the stored samples, without a server. FF_ALONE_STEP is a good step. */
ff_result ff_learn_alone(ff_device *device, float step);

/* zlib's CRC-32 of the model's parameters. */
uint32_t ff_checksum(const ff_device *device);

/* Points `bytes` at the sizeof(ff_state) bytes to write to flash. Write to two pages in turn. */
ff_result ff_save(ff_device *device, const void **bytes);

/* Takes up saved bytes if they are sound and newer. Call it for both pages, after ff_start. */
ff_result ff_restore(ff_device *device, const void *bytes, size_t size);

/* Writes a greeting, and returns its size. Send one on starting, and whenever the server has been
 * silent for a while. That is all it takes to get over a lost frame. */
size_t ff_greet(ff_device *device, uint8_t frame[FF_FRAME_SIZE]);

/* Acts on a frame from the server. Writes the frame to send back and returns its size, or 0 if
 * there is none. `frame` and `reply` may be the same buffer. */
size_t ff_receive(ff_device *device, const uint8_t *frame, size_t size,
                  uint8_t reply[FF_FRAME_SIZE]);

/* On a serial line, frames are sent as SLIP (RFC 1055). Start this with zeros. */
typedef struct {
    uint8_t frame[FF_FRAME_SIZE];
    uint8_t size;
    uint8_t escaped;
} ff_serial;

/* Takes a byte from the line. Returns the size of line->frame once that is whole, and else 0. */
size_t ff_serial_take(ff_serial *line, uint8_t byte);

/* Hands each byte of a frame's serial form to `write`. */
void ff_serial_send(const uint8_t *frame, size_t size, void (*write)(uint8_t byte));

#ifdef __cplusplus
}
#endif

#endif
