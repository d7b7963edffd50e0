/* On QEMU's mps2-an386 under -icount shift=0: the instructions of a round, and the core's stack. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frugalfed.h"

/* It counts down at 25 MHz, and the emulator runs an instruction a nanosecond. */
#define TIMER ((volatile uint32_t *)0x40000000)
#define INSTRUCTIONS_A_TICK 40
#define PAINTED 1024
#define PAINT 0xA5A5A5A5u

/* The benchmark writes these: the frames `setup`, `train` and `check`. */
#include "frames.h"

static ff_device device;
static uint8_t frame[FF_FRAME_SIZE];
static double row[FF_COLUMNS];
static double answer[FF_OUTPUTS];

#define COUNTED(work, into)                                                                        \
    do {                                                                                           \
        const uint32_t began = TIMER[1];                                                           \
        work;                                                                                      \
        into = INSTRUCTIONS_A_TICK * (unsigned long)(began - TIMER[1]);                            \
    } while (0)

int main(void) {
    unsigned long predicting, offering, training, replaying;
    volatile uint32_t *stack;
    size_t reply, untouched = 0;
    TIMER[2] = 0xFFFFFFFFu;
    TIMER[0] = 1;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (size_t word = 1; word <= PAINTED; word++) {
        *(stack - word) = PAINT;
    }
    ff_start(&device, 1, NULL, NULL);
    for (int sample = 0; sample < 12; sample++) {
        for (size_t column = 0; column < FF_COLUMNS; column++) {
            const ff_column *about = ff_column_at(column);
            row[column] = about->mean + about->scale * (double)((column * 7 + sample) % 5) / 3;
        }
        COUNTED(ff_predict(&device, row, answer), predicting);
        COUNTED(ff_offer(&device, row, sample % FF_OUTPUTS), offering);
    }
    ff_receive(&device, setup, sizeof setup, frame);
    COUNTED(reply = ff_receive(&device, train, sizeof train, frame), training);
    COUNTED(ff_receive(&device, check, sizeof check, frame), replaying);
    const unsigned long version = device.state.version;
    ff_learn_alone(&device, FF_ALONE_STEP);
    while (*(stack - PAINTED + untouched) == PAINT) {
        untouched++;
    }
    printf("%lu %lu %lu %lu %u %u %u %lu\n", predicting, offering, training, replaying,
           4 * (unsigned)(PAINTED - untouched), (unsigned)sizeof device, (unsigned)reply, version);
    exit(0);
}
