/* Predicts each row, offers it if it has a label, and learns alone or in a fleet. */

#include <math.h>

#include "board.h"
#include "csv.h"
#include "frugalfed.h"

/* Milliseconds of silence before a greeting. On a battery, make it much longer. */
#define GREET_AFTER 300
/* Milliseconds between saves. Real flash wears out, so there make it hours. */
#define SAVE_AFTER 2000
#define ROWS_A_ROUND 5

static ff_device device;
static ff_serial line;
static csv_reader rows;

static void write_header(void) {
    board_write_text("prediction");
    for (size_t index = 0; ff_class_name(index); index++) {
        board_write_text(",");
        csv_write_cell("probability_", ff_class_name(index));
    }
    board_write_text("\n");
}

/* A row that cannot be read gets a line of blanks, so that the lines stay in step. */
static void write_prediction(const double *answer) {
    size_t best = 0;
    for (size_t index = 0; answer && index < FF_OUTPUTS; index++) {
        best = answer[index] > answer[best] ? index : best;
    }
    if (answer && FF_HAS_CLASSES) {
        csv_write_cell("", ff_class_name(best));
    }
    for (size_t index = 0; index < FF_OUTPUTS; index++) {
        board_write_text(FF_HAS_CLASSES ? "," : answer ? "" : "\"\"");
        if (answer) {
            csv_write_number(answer[index]);
        }
    }
    board_write_text("\n");
}

static void take_row(board_role role) {
    double answer[FF_OUTPUTS];
    const int is_answered = rows.is_sound && ff_predict(&device, rows.row, answer) == FF_OK;
    write_prediction(is_answered ? answer : NULL);
    if (!is_answered || role == BOARD_ONLY_PREDICTS || isnan(rows.label)) {
        return;
    }
    if (ff_offer(&device, rows.row, rows.label) != FF_OK) {
        board_complain("A row is not learned from, for its label or a wild value: ", FF_LABEL_NAME);
    } else if (role == BOARD_LEARNS_ALONE && device.state.arrivals % ROWS_A_ROUND == 0) {
        ff_learn_alone(&device, FF_ALONE_STEP);
    }
}

/* Returns whether a frame came. Its reply takes its place in the buffer. */
static int attend_link(void) {
    int byte;
    while ((byte = board_read_link()) >= 0) {
        const size_t size = ff_serial_take(&line, (uint8_t)byte);
        const size_t reply = size ? ff_receive(&device, line.frame, size, line.frame) : 0;
        if (reply) {
            ff_serial_send(line.frame, reply, board_write_link);
            return 1;
        }
    }
    return 0;
}

/* Whatever has come of a frame by now is given up. */
static void greet(void) {
    line.size = 0;
    ff_serial_send(line.frame, ff_greet(&device, line.frame), board_write_link);
}

static void save(void) {
    const void *bytes;
    if (board_page(0) && ff_save(&device, &bytes) == FF_OK) {
        board_write_page(device.state.saves % 2, bytes, sizeof(ff_state));
    }
}

int main(int argc, char **argv) {
    const board_role role = board_start(argc, argv);
    uint32_t heard = 0;
    uint32_t saved = 0;
    ff_start(&device, 1, NULL, NULL);
    for (unsigned page = 0; page < 2 && board_page(page); page++) {
        ff_restore(&device, board_page(page), sizeof(ff_state));
    }
    for (;;) {
        const int byte = board_read_text();
        switch (byte == BOARD_NOTHING_YET ? CSV_MORE : csv_take(&rows, byte < 0 ? '\n' : byte)) {
        case CSV_HEADER:
            if (role != BOARD_ONLY_PREDICTS && !rows.places[FF_COLUMNS]) {
                board_complain("Nothing will be learned without the column ", FF_LABEL_NAME);
            }
            write_header();
            break;
        case CSV_ROW:
            take_row(role);
            break;
        case CSV_BAD_HEADER:
            return 2;
        case CSV_MORE:
            break;
        }
        if (byte == BOARD_END) {
            return 0;
        }
        const int was_answered = role == BOARD_IN_FLEET && attend_link();
        if (byte >= 0 && !was_answered) {
            continue;
        }
        const uint32_t now = board_wait();
        heard = was_answered ? now : heard;
        if (role == BOARD_IN_FLEET && now - heard > GREET_AFTER) {
            greet();
            heard = now;
        }
        if (now - saved > SAVE_AFTER) {
            save();
            saved = now;
        }
    }
}
