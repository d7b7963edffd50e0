/* Feeds the frame, state, serial and CSV readers with random and altered bytes. Most get a sound
 * checksum, so that they reach what is behind it. Build it with the sanitizers. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "example/board.h"
#include "example/csv.h"

static uint32_t random_word(void) {
    static uint32_t state = 1;
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    return state;
}

static uint32_t crc32_of(const uint8_t *bytes, size_t size) {
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t bit = 0; bit < 8 * size; bit++) {
        crc = crc >> 1 ^ ((crc ^ bytes[bit / 8] >> bit % 8) & 1 ? 0xEDB88320u : 0);
    }
    return ~crc;
}

static void seal(uint8_t *bytes, size_t size) {
    const uint32_t crc = crc32_of(bytes, size - 4);
    memcpy(bytes + size - 4, &crc, 4);
}

/* Values that the device is waiting for, and values at the edges. */
static uint32_t telling_word(const ff_device *device) {
    const uint32_t words[] = {0,
                              1,
                              5,
                              10,
                              16,
                              17,
                              0xFFFFFFFFu,
                              0x7FC00000,
                              0x7F800000,
                              0xBF800000,
                              0x3C23D70A,
                              FF_SLOTS,
                              FF_SLOTS + 1,
                              FF_PARAMETERS,
                              device->filled,
                              random_word()};
    return words[random_word() % (sizeof words / sizeof *words)];
}

static unsigned fuzz_frame(ff_device *device) {
    const size_t size = random_word() % 2 ? 6 + random_word() % 40 : random_word() % 260;
    uint8_t *frame = malloc(size ? size : 1);
    uint8_t *reply = malloc(FF_FRAME_SIZE);
    for (size_t place = 0; place < size; place++) {
        frame[place] = (uint8_t)random_word();
    }
    for (size_t place = 2; place + 4 <= size; place += 4) {
        const uint32_t awaited = place == 2 ? device->state.version : ff_checksum(device);
        const uint32_t word = place <= 6 && random_word() % 3 ? awaited : telling_word(device);
        memcpy(frame + place, &word, 4);
    }
    if (size >= 6) {
        frame[0] = (uint8_t)(0xB1 + random_word() % 9);
        seal(frame, size);
    }
    const unsigned kind = ff_receive(device, frame, size, reply) ? reply[0] : 0xA0;
    free(frame);
    free(reply);
    return kind - 0xA0;
}

static int fuzz_state(ff_device *device) {
    const size_t size = random_word() % 8 ? sizeof(ff_state) : random_word() % sizeof(ff_state);
    uint8_t *bytes = malloc(size + 1);
    /* Flash need not be aligned. */
    memcpy(bytes + 1, &device->state, size);
    if (size == sizeof(ff_state)) {
        const uint32_t word = telling_word(device);
        memcpy(bytes + 1 + 4 * (random_word() % (offsetof(ff_state, samples) / 4 + 4)), &word, 4);
        seal(bytes + 1, size);
    }
    const int restored = ff_restore(device, bytes + 1, size) == FF_OK;
    free(bytes);
    return restored;
}

static void fuzz_rows(ff_device *device, csv_reader *reader, ff_serial *line) {
    static const char letters[] = "0123456789,,,,,..-e\"\n a\xEF\xC0\xDB";
    double answer[FF_OUTPUTS];
    for (int count = 0; count < 20; count++) {
        const uint8_t byte = (uint8_t)letters[random_word() % sizeof letters];
        ff_serial_take(line, byte);
        if (csv_take(reader, byte) == CSV_ROW) {
            ff_predict(device, reader->row, answer);
            ff_offer(device, reader->row, random_word() % 2 ? reader->label : 1);
            csv_write_number(reader->row[0]);
        }
    }
}

void board_write_text(const char *text) {
    (void)text;
}

void board_complain(const char *what, const char *about) {
    (void)what;
    (void)about;
}

int main(void) {
    static ff_device device;
    static csv_reader reader;
    static ff_serial line;
    unsigned replies[5] = {0};
    unsigned restored = 0;
    for (const char *header = "heat,shake,flow,stamp,kind,state\n"; *header; header++) {
        csv_take(&reader, *header);
    }
    for (int trial = 0; trial < 100000; trial++) {
        if (trial % 50 == 0) {
            ff_start(&device, (uint32_t)trial, NULL, NULL);
        }
        replies[fuzz_frame(&device)]++;
        fuzz_rows(&device, &reader, &line);
        restored += trial % 10 == 0 && fuzz_state(&device);
        if (trial % 97 == 0) {
            ff_learn_alone(&device, FF_ALONE_STEP);
        }
    }
    printf("%u %u %u %u %u %u\n", replies[0], replies[1], replies[2], replies[3], replies[4],
           restored);
    return 0;
}
