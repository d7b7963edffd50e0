/* Reads CSV under a header one byte at a time, so that it never holds more than a cell. */

#ifndef CSV_H
#define CSV_H

#include "frugalfed.h"

#define CSV_LONGEST_CELL 96

typedef enum { CSV_MORE, CSV_HEADER, CSV_ROW, CSV_BAD_HEADER } csv_event;

/* Start it with zeros. After CSV_ROW, read the first three fields. */
typedef struct {
    double row[FF_COLUMNS];
    double label;
    int is_sound;
    /* For each of the model's columns and then its label: its place in the file, counted from 1. */
    uint16_t places[FF_COLUMNS + 1];
    uint16_t header_cells;
    uint16_t cells;
    uint16_t length;
    char separator;
    char is_quoted;
    char was_quote;
    char cell[CSV_LONGEST_CELL + 1];
} csv_reader;

csv_event csv_take(csv_reader *reader, int byte);

/* Writes the two texts as one cell, which a spreadsheet will not take for a formula. */
void csv_write_cell(const char *prefix, const char *text);
void csv_write_number(double number);

#endif
