#include "csv.h"

#include <math.h>
#include <string.h>

#include "board.h"

static char plain(char letter) {
    if (letter >= 'A' && letter <= 'Z') {
        return (char)(letter - 'A' + 'a');
    }
    return letter == '_' ? ' ' : letter;
}

static int is_same_name(const char *first, const char *second) {
    while (*first && plain(*first) == plain(*second)) {
        first++;
        second++;
    }
    return *first == *second;
}

static int is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

/* The words after the first ten are blanks only among numbers. */
static int is_blank(const char *cell, int among_numbers) {
    static const char *const words[] = {"",    "?",    "na",      "n/a",  "n.a.", "nan",
                                        "nat", "null", "#n/a",    "<na>", "none", "-",
                                        "--",  ".",    "missing", "nil"};
    for (size_t i = 0; i < (among_numbers ? sizeof words / sizeof *words : 10); i++) {
        if (is_same_name(cell, words[i])) {
            return 1;
        }
    }
    return 0;
}

/* NAN unless all of the text is a number. strtod would take a third of a small board's flash. */
static double number_in(const char *text) {
    double number = *text == '-' ? -0.0 : 0.0;
    const double sign = *text == '-' ? -1 : 1;
    int digits = 0;
    int exponent = 0;
    int after_point = 0;
    text += *text == '-' || *text == '+';
    for (; is_digit(*text) || (*text == '.' && !after_point); text++) {
        if (*text == '.') {
            after_point = 1;
        } else {
            number = 10 * number + sign * (*text - '0');
            exponent -= after_point;
            digits++;
        }
    }
    if (plain(*text) == 'e' && is_digit(text[1 + (text[1] == '-' || text[1] == '+')])) {
        const int exponent_sign = text[1] == '-' ? -1 : 1;
        int written = 0;
        for (text += is_digit(text[1]) ? 1 : 2; is_digit(*text) && written < 1000; text++) {
            written = 10 * written + *text - '0';
        }
        exponent += exponent_sign * written;
    }
    double power = 1;
    for (int done = 0; done < (exponent < 0 ? -exponent : exponent); done++) {
        power *= 10;
    }
    return !digits || *text ? (double)NAN : exponent < 0 ? number / power : number * power;
}

/* As in training, 3.0 is the category 3, and 0.50 is 0.5. */
static char *without_last_zeros(char *cell) {
    if (!isnan(number_in(cell)) && strchr(cell, '.') && !strchr(cell, 'e')) {
        size_t length = strlen(cell);
        while (cell[length - 1] == '0') {
            length--;
        }
        cell[length - (cell[length - 1] == '.')] = '\0';
    }
    return cell;
}

static double number_of(csv_reader *reader, const char *cell, const char *column) {
    const double number = number_in(cell);
    if (isnan(number) && !is_blank(cell, 1)) {
        board_complain("A row has no prediction, since this is no plain number in it: ", column);
        reader->is_sound = 0;
    }
    return number;
}

static double value_of(csv_reader *reader, size_t index, char *cell) {
    const ff_column *column = ff_column_at(index);
    if (!column->categories) {
        return number_of(reader, cell, column->name);
    }
    const double category = ff_category(index, without_last_zeros(cell));
    if (isnan(category) && !is_blank(cell, 0)) {
        board_complain("A category that the model lacks counts as missing: ", cell);
    }
    return category;
}

static double label_of(char *cell) {
    if (!FF_HAS_CLASSES || is_blank(cell, 0)) {
        return number_in(cell);
    }
    const int as_written = FF_POSITIVE_LABELS ? -1 : ff_class(cell);
    return as_written >= 0 ? as_written : ff_class(without_last_zeros(cell));
}

static char *trimmed_cell(csv_reader *reader) {
    char *cell = reader->cell;
    size_t length = reader->length < CSV_LONGEST_CELL ? reader->length : CSV_LONGEST_CELL;
    while (length && cell[length - 1] == ' ') {
        length--;
    }
    cell[length] = '\0';
    /* A file from Windows may begin with a byte order mark. */
    cell += strncmp(cell, "\xEF\xBB\xBF", 3) ? 0 : 3;
    while (*cell == ' ') {
        cell++;
    }
    return cell;
}

static void end_cell(csv_reader *reader) {
    char *cell = trimmed_cell(reader);
    if (!reader->cells++) {
        reader->is_sound = 1;
        reader->label = (double)NAN;
    }
    for (size_t index = 0; index <= FF_COLUMNS; index++) {
        const char *name = index < FF_COLUMNS ? ff_column_at(index)->name : FF_LABEL_NAME;
        if (!reader->header_cells) {
            if (!reader->places[index] && is_same_name(cell, name)) {
                reader->places[index] = reader->cells;
            }
        } else if (reader->places[index] == reader->cells) {
            reader->is_sound &= reader->length <= CSV_LONGEST_CELL;
            if (index < FF_COLUMNS) {
                reader->row[index] = value_of(reader, index, cell);
            } else {
                reader->label = label_of(cell);
            }
        }
    }
    reader->is_sound &= !reader->header_cells || reader->cells <= reader->header_cells || !*cell;
    reader->length = 0;
}

static csv_event end_line(csv_reader *reader) {
    if (!reader->cells && !reader->length) {
        return CSV_MORE;
    }
    end_cell(reader);
    const uint16_t cells = reader->cells;
    reader->cells = 0;
    reader->is_quoted = 0;
    if (reader->header_cells) {
        reader->is_sound &= cells >= reader->header_cells;
        return CSV_ROW;
    }
    reader->header_cells = cells;
    for (size_t index = 0; index < FF_COLUMNS; index++) {
        if (!reader->places[index]) {
            board_complain("The header lacks the model's column ", ff_column_at(index)->name);
            return CSV_BAD_HEADER;
        }
    }
    return CSV_HEADER;
}

csv_event csv_take(csv_reader *reader, int byte) {
    const int follows_quote = reader->was_quote;
    reader->was_quote = 0;
    if (byte == '\n' || byte == '\r') {
        return end_line(reader);
    }
    /* The header's first separator is the file's. */
    if (!reader->separator && !reader->is_quoted && (byte == ',' || byte == ';' || byte == '\t')) {
        reader->separator = (char)byte;
    }
    const int opens = !reader->length || (reader->length == 3 && reader->cell[0] == '\xEF');
    if (byte == '"' && (reader->is_quoted || follows_quote || opens)) {
        reader->was_quote = reader->is_quoted;
        reader->is_quoted = !reader->is_quoted;
        /* Two quotes in a row stand for one. */
        if (!follows_quote) {
            return CSV_MORE;
        }
    }
    if (byte && byte == reader->separator && !reader->is_quoted) {
        end_cell(reader);
    } else if (reader->length <= CSV_LONGEST_CELL) {
        reader->cell[reader->length++] = (char)byte;
    }
    return CSV_MORE;
}

void csv_write_cell(const char *prefix, const char *text) {
    const char *quote = strchr(text, ',') || strchr(text, '"') ? "\"" : "";
    const int is_formula = !*prefix && *text && strchr("=+-@", *text) && isnan(number_in(text));
    board_write_text(quote);
    board_write_text(is_formula ? "'" : prefix);
    for (; *text; text++) {
        const char letters[3] = {*text, *text == '"' ? '"' : '\0', '\0'};
        board_write_text(letters);
    }
    board_write_text(quote);
}

/* Eight digits and an exponent, without the size of printf. */
void csv_write_number(double number) {
    char text[] = "-0.0000000e+00";
    double size = fabs(number);
    int exponent = 0;
    if (!(size < 1e99)) {
        return;
    }
    for (; size >= 10; exponent++) {
        size /= 10;
    }
    for (; size < 1 && size > 0 && exponent > -99; exponent--) {
        size *= 10;
    }
    for (size_t place = 1; place < 10; place += place == 1 ? 2 : 1) {
        text[place] = (char)('0' + (int)size);
        size = 10 * (size - (int)size);
    }
    text[11] = exponent < 0 ? '-' : '+';
    text[12] = (char)('0' + (exponent < 0 ? -exponent : exponent) / 10);
    text[13] = (char)('0' + (exponent < 0 ? -exponent : exponent) % 10);
    board_write_text(text + (number >= 0));
}
