/* What the fuzzer tries on each input. The sanitizers watch every access, and the two paths must agree.
 *
 * An input is an encoded file followed by a `Choices`. Every buffer has its exact size, so that no overrun
 * goes unseen. */

#include <stdio.h>
#include <unistd.h>

#include "batch.h"
#include "checksum.h"
#include "flac.h"
#include "mp3.h"
#include "ogg.h"
#include "opus.h"
#include "wav.h"

#define ROWS 3 /* so that frames of several rows share the lanes */
#define MAX_FRAMES 70000

typedef struct {
    uint8_t keeps_crcs, is_on_disk, choice, channels, listed[2], picked_count, picked[2];
    uint8_t start, trimmed, padding, time_axis, shape[2], header_size;
} Choices;

static void check(bool condition) {
    if (!condition)
        abort();
}

static void *copy_of(const void *data, size_t size) { return memcpy(malloc(size), data, size); }

/* Mending CRCs. Without it, hardly any changed frame would get as far as prediction. */

static void mend(uint8_t *data, size_t size, unsigned polynomial, unsigned bytes) {
    unsigned rest = 0, top = 8 * bytes - 1;
    for (size_t i = 0; i < size - bytes; i++) {
        rest ^= (unsigned)data[i] << (top - 7);
        for (int bit = 0; bit < 8; bit++)
            rest = rest << 1 ^ (rest >> top) * polynomial;
    }
    for (unsigned i = 0; i < bytes; i++)
        data[size - 1 - i] = rest >> 8 * i;
}

static void mend_crcs(uint8_t *data, size_t size) {
    static int32_t samples[65536];
    Bytes streaminfo, frames;
    FlacInfo info;
    if (flac_split((Bytes){data, size}, &streaminfo, &frames) != OK)
        return;
    flac_open(streaminfo, frames, &info);
    if (info.stream.bits > MAX_BITS)
        return;
    Subframe subframes[MAX_CHANNELS];
    for (int i = 0; i < MAX_CHANNELS; i++)
        subframes[i].samples = samples;

    for (size_t frame_size;; frames = bytes_from(frames, frame_size)) {
        uint8_t *frame = data + (frames.data - data);
        FrameHeader header = {0};
        parse_frame_header(frames, &header); /* Each parser gives a size just before it checks the CRC. */
        if (!header.size)
            return;
        mend(frame, header.size, 0x107, 1);
        frame_size = 0;
        Status status =
            parse_frame(&portable_kernels, frames, &header, info.stream.bits, subframes, &frame_size);
        if (!frame_size || status == CUT_SHORT)
            return;
        if (status != OK)
            mend(frame, frame_size, 0x18005, 2);
    }
}

static void mend_ogg_crcs(uint8_t *data, size_t size) {
    OggPage page;
    for (Bytes rest = {data, size}; next_ogg_page(&rest, &page);) {
        uint8_t *place = data + (page.whole.data - data) + 22;
        uint32_t crc = 0;
        memset(place, 0, sizeof crc);
        for (size_t i = 0; i < page.whole.size; i++) {
            crc ^= (uint32_t)page.whole.data[i] << 24;
            for (int bit = 0; bit < 8; bit++)
                crc = crc << 1 ^ (crc >> 31) * 0x04C11DB7u;
        }
        memcpy(place, &crc, sizeof crc);
    }
}

/* A column whose rows all point to the file. */

typedef struct {
    Column column;
    Bytes held[ROWS];
    void *allocated[32];
    int allocations;
} Table;

static Bytes keep(Table *table, const void *data, size_t size) {
    return (Bytes){table->allocated[table->allocations++] = copy_of(data, size), size};
}

static Field numbers(Table *table, int64_t number) {
    int64_t all[ROWS] = {number, number, number};
    return (Field){.numbers = keep(table, all, sizeof all), .width = 8};
}

static Field lists(Table *table, const void *items, size_t count, size_t item_size) {
    int32_t bounds[ROWS + 1] = {0, count, 2 * count, 3 * count};
    uint8_t all[ROWS * 32];
    for (int row = 0; row < ROWS; row++)
        memcpy(all + row * count * item_size, items, count * item_size);
    Bytes kept = keep(table, all, ROWS * count * item_size);
    return (Field){.numbers = keep(table, bounds, sizeof bounds), .width = 4, .items = kept};
}

static Field texts(Table *table, const char *text) { return lists(table, text, strlen(text), 1); }

static void point_to(Table *table, Bytes file, const Choices *choices) {
    static FILE *on_disk;
    Fields *fields = &table->column.fields;
    Field null = {.width = 8, .numbers = {file.data, 0}};
    fields->offset = fields->mtime = fields->start_seconds = fields->rate = fields->total_frames = null;
    fields->size = numbers(table, file.size);
    fields->checksum = numbers(table, file.size < MIN_CHECKSUM_BYTES ? 0 : checksum(&portable_kernels, file));

    char path[32] = "held";
    if (choices->is_on_disk % 8 == 1) {
        on_disk = on_disk ? on_disk : tmpfile();
        check(pwrite(fileno(on_disk), file.data, file.size, 0) == (ssize_t)file.size);
        snprintf(path, sizeof path, "/dev/fd/%d", fileno(on_disk));
    } else {
        table->held[0] = table->held[1] = table->held[2] = file;
        table->column.held = table->held;
    }
    fields->path = texts(table, path);
}

/* Fill the column on each path, over different rubbish, so that a byte that is not written shows too. */
static void fill_twice(Table *table) {
    const Kernels *paths[] = {&portable_kernels, avx2_kernels() ? avx2_kernels() : &portable_kernels};
    const char *roots[ROWS] = {"", "", ""};
    size_t row_size = table->column.row_size;
    uint8_t *padded[2], is_filled[2][ROWS] = {{0}};
    Status statuses[2];
    for (int i = 0; i < 2; i++) {
        table->column.padded = padded[i] = memset(malloc(ROWS * row_size), i, ROWS * row_size);
        table->column.is_filled = is_filled[i];
        statuses[i] = fill_batch(paths[i], &(Batch){ROWS, roots, 1, &table->column});
    }
    check(statuses[0] == statuses[1] && memcmp(is_filled[0], is_filled[1], ROWS) == 0);
    if (statuses[0] == OK && is_filled[0][0]) {
        check(memcmp(padded[0], padded[1], ROWS * row_size) == 0);
        check(memcmp(padded[0], padded[0] + row_size, (ROWS - 1) * row_size) == 0); /* The rows are alike. */
    }
    free(padded[0]);
    free(padded[1]);
    while (table->allocations)
        free(table->allocated[--table->allocations]);
}

/* The ways in. */

static void try_as_audio(Bytes file, const Choices *choices, const char *format, uint32_t rate,
                         uint64_t total) {
    uint64_t length = smaller(total, MAX_FRAMES);
    size_t start = length * choices->start / 256, count = length - start - choices->trimmed % 64;
    Table table = {.column.is_audio = true};
    AudioLayout *layout = &table.column.audio;
    *layout = (AudioLayout){
        .rate = rate, .choice = choices->choice % 3, .width = length - start + choices->padding};
    layout->channels = layout->choice == MONO ? 1 : 1 + choices->channels % (layout->choice == ALL ? 8 : 2);
    layout->listed[0] = choices->listed[0] % 4;
    layout->listed[1] = choices->listed[1] % 4;
    table.column.row_size = layout->channels * layout->width * sizeof(float);

    point_to(&table, file, choices);
    Fields *fields = &table.column.fields;
    int32_t picked[2] = {(int8_t)choices->picked[0] % 9, (int8_t)choices->picked[1] % 9};
    fields->channel = lists(&table, picked, choices->picked_count % 3, sizeof(int32_t));
    fields->format = texts(&table, format);
    fields->sample_rate = numbers(&table, rate);
    fields->start = numbers(&table, start);
    fields->frames = numbers(&table, count);
    fields->total_frames = numbers(&table, total);
    fill_twice(&table);
}

static void try_as_array(Bytes file, const Choices *choices) {
    int axis = choices->time_axis % 3 - 1;
    int64_t shape[2] = {choices->shape[0] % 16, choices->shape[1]};
    int64_t length = axis < 0 ? 1 : shape[axis], start = choices->start % 4;
    Table table = {0};
    ArrayLayout *layout = &table.column.array;
    *layout = (ArrayLayout){"int16", 2, 2, {shape[0], shape[1]}, axis, 0};
    if (axis >= 0)
        layout->shape[axis] += choices->padding % 4;
    table.column.row_size = 2 * layout->shape[0] * layout->shape[1];

    file.size = smaller(file.size, 2 * shape[0] * shape[1] + choices->header_size);
    point_to(&table, keep(&table, file.data, file.size), choices);
    Fields *fields = &table.column.fields;
    fields->dtype = texts(&table, "int16");
    fields->shape = lists(&table, shape, 2, sizeof(int64_t));
    fields->time_axis = numbers(&table, axis);
    fields->start = numbers(&table, start);
    fields->frames = numbers(&table, length - start + (int8_t)choices->trimmed % 4);
    fill_twice(&table);
}

/* As a single clip of a large file is read: from a frame that was searched for, with the channels woven. */
static void try_as_window(Bytes frames, const FlacStream *stream, const Choices *choices) {
    FlacDecoder decoder = {.kernels = avx2_kernels() ? avx2_kernels() : &portable_kernels};
    Bytes window = bytes_from(frames, frames.size * choices->start / 256);
    size_t count = 8 * choices->shape[1];
    Target target = {.channel_step = 1, .source = {0, 1, 2, 3, 4, 5, 6, 7}};
    target.frame_step = target.channels = stream->channels;
    target.samples = malloc(count * stream->channels * sizeof(float));
    FlacPlace found, reached;
    if (flac_find(&decoder, stream, window, &found) == OK) {
        uint64_t start = found.sample + choices->trimmed;
        Status status =
            flac_decode(&decoder, stream, bytes_from(window, found.offset), start, count, target, &reached);
        if (status == OK || status == CUT_SHORT)
            flac_flush(&decoder);
        check(status != OK || reached.sample == start + count);
    }
    flac_free(&decoder);
    free(target.samples);
}

/* The system's decoders are not built with the sanitizers, which see only their calls of the C library. */

static void try_as_mp3(Bytes file, const Choices *choices) {
    Mp3Info mp3;
    for (size_t frames = 16 * 576; frames; frames -= 576)
        if (mp3_open(file, frames, &mp3) == OK) {
            try_as_audio(file, choices, "mp3", mp3.rate, frames);
            return;
        }
}

static void try_as_opus(Bytes file, const Choices *choices) {
    OpusInfo opus = {0};
    opus_open(file, 0, &opus); /* It gives the length just before it compares it. */
    if (opus.frames)
        try_as_audio(file, choices, "opus", opus.rate, opus.frames);
}

__attribute__((constructor)) static void find_libraries(void) {
    bool has_mpg123 = find_libmpg123(), has_opus = find_libopus();
    if (!has_mpg123 || !has_opus)
        fputs("Without the system's libmpg123 and libopus, not all of the core is tried.\n", stderr);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    Choices choices;
    if (size < sizeof choices)
        return 0;
    size -= sizeof choices;
    memcpy(&choices, input + size, sizeof choices);
    uint8_t *data = copy_of(input, size);
    if (choices.keeps_crcs % 8 != 1) {
        mend_crcs(data, size);
        mend_ogg_crcs(data, size);
    }

    Bytes file = {data, size}, streaminfo, frames;
    WavInfo wav;
    FlacInfo flac;
    if (wav_open(file, &wav) == OK)
        try_as_audio(file, &choices, "wav", wav.rate, wav.samples.size / wav.frame_bytes);
    else if (flac_split(file, &streaminfo, &frames) == OK && flac_open(streaminfo, frames, &flac) == OK) {
        try_as_audio(file, &choices, "flac", flac.rate, flac.length);
        try_as_window(frames, &flac.stream, &choices);
    } else
        try_as_audio(file, &choices, "flac", 16000, 100);
    try_as_array(file, &choices);
    choices.start = choices.trimmed = 0; /* A lossy row is taken only if it is whole. */
    try_as_mp3(file, &choices);
    try_as_opus(file, &choices);
    free(data);
    return 0;
}
