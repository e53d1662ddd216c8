/* Filling the padded rows of a batch's audio and array columns. Nothing here needs Python, or its lock. */
#pragma once

#include "field.h"
#include "files.h"

#define MAX_AXES 16

/* The fields of audio and array values, as store/schema.py has them. A column has those of its own kind. */
typedef struct {
    Field path, offset, size, checksum, start, frames;
    Field format, sample_rate, channel, total_frames, mtime, start_seconds;
    Field dtype, shape, time_axis, rate;
} Fields;

/* What every row of an audio column is to become. A padded row is (channels, width) floats. */
typedef struct {
    uint32_t rate;
    enum { MONO, ALL, LISTED } choice;
    int listed[MAX_CHANNELS]; /* one for each of `channels`, counted among a row's own */
    size_t channels, width;
} AudioLayout;

/* What every row of an array column is. A padded row has this shape. */
typedef struct {
    const char *dtype;
    size_t item_size;
    int axes;
    size_t shape[MAX_AXES];
    int time_axis; /* -1 if there is none */
    double rate;   /* 0 if there is none */
} ArrayLayout;

typedef struct {
    Fields fields;
    Bytes numbers;     /* each row's number in the fields, as an int32; or none if they are 0, 1, 2, ... */
    const Bytes *held; /* for each row, as in `Pointer`; or NULL if no row was read ahead */
    bool is_audio;
    AudioLayout audio;
    ArrayLayout array;
    uint8_t *padded;
    size_t row_size;    /* in bytes, as the layout has it */
    uint8_t *is_filled; /* is set for each row that is not left to Python */
} Column;

typedef struct {
    size_t rows;
    const char **roots; /* each row's store */
    size_t column_count;
    Column *columns;
} Batch;

/* Stop at the first error, after which no row of the batch may be used. */
Status fill_batch(const Kernels *kernels, const Batch *batch);
