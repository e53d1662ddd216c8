#include "batch.h"

#include "flac.h"
#include "mp3.h"
#include "opus.h"
#include "wav.h"

/* About the most of a column that is still in a cache when it has been filled. */
#define CACHE_BYTES (8 << 20)

typedef struct {
    FileReader files;
    FlacDecoder flac;
    float *woven; /* a lossy clip as its library gives it, with the channels taking turns */
    size_t woven_capacity;
    bool skips_cache;
} Tools;

typedef struct {
    size_t number; /* in the fields */
    size_t place;  /* in the batch */
    Pointer pointer;
} Row;

static double float_or_zero(const Field *field, size_t row) {
    int64_t bits = number_or(field, row, 0);
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

/* Audio. */

/* Decide which of a file's channels go where. `picked` are those that the row uses, or none if it uses all.
 */
static Status choose_channels(const AudioLayout *layout, Bytes picked, int in_file, Target *target) {
    size_t count = picked.size ? picked.size / 4 : (size_t)in_file;
    if (count > MAX_CHANNELS)
        return NOT_TAKEN;
    int own[MAX_CHANNELS];
    for (size_t i = 0; i < count; i++) {
        own[i] = target->source[i] = picked.size ? load_number(picked.data + 4 * i, 4) : (int)i;
        if (own[i] < 0 || own[i] >= in_file)
            return NOT_TAKEN;
    }
    switch (layout->choice) {
    case MONO:
        target->channels = 1;
        target->is_mix = count == 2 && own[0] != own[1];
        return count == 1 || target->is_mix ? OK : NOT_TAKEN;
    case ALL:
        target->channels = count;
        return count <= layout->channels ? OK : NOT_TAKEN;
    case LISTED:
        target->channels = layout->channels;
        for (size_t i = 0; i < layout->channels; i++) {
            if ((size_t)layout->listed[i] >= count)
                return NOT_TAKEN;
            target->source[i] = own[layout->listed[i]];
        }
    }
    return OK;
}

/* The part of a file that a row asks for. */
typedef struct {
    size_t start, count;
    Bytes picked;
    uint64_t total_frames; /* of the file, or 0 if the table does not know */
} Part;

/* A file that is not what its row says is left to Python, which knows what may be mended and what to say. */
static Status aim(const AudioLayout *layout, const Part *part, uint32_t rate, int channels, uint64_t length,
                  Target *target) {
    if (rate != layout->rate || part->start + part->count > length)
        return NOT_TAKEN;
    return choose_channels(layout, part->picked, channels, target);
}

static Status decode_lossless(Tools *tools, const AudioLayout *layout, const Part *part, Bytes file,
                              Target *target) {
    WavInfo wav;
    if (wav_open(file, &wav) == OK) {
        TRY(aim(layout, part, wav.rate, wav.channels, wav.samples.size / wav.frame_bytes, target));
        wav_decode(tools->files.kernels, &wav, part->start, part->count, target);
        return OK;
    }
    Bytes streaminfo, frames;
    FlacInfo flac;
    FlacPlace reached;
    TRY(flac_split(file, &streaminfo, &frames));
    TRY(flac_open(streaminfo, frames, &flac));
    /* It may be several files joined, which all count from 0, so that a search could end in the wrong one. */
    if (part->start && part->total_frames != flac.length)
        return NOT_TAKEN;
    TRY(aim(layout, part, flac.rate, flac.stream.channels, flac.length, target));
    return flac_decode(&tools->flac, &flac.stream, frames, part->start, part->count, *target, &reached);
}

static Status make_room(Tools *tools, size_t floats) {
    if (floats > tools->woven_capacity) {
        free(tools->woven);
        tools->woven_capacity = floats + floats / 4; /* A batch's clips are of much the same length. */
        tools->woven = malloc(tools->woven_capacity * sizeof(float));
    }
    return tools->woven ? OK : NO_MEMORY;
}

/* The part must be all of the file. */
static Status decode_lossy(Tools *tools, const AudioLayout *layout, const Part *part, Bytes file,
                           Target *target) {
    Mp3Info mp3;
    OpusInfo opus;
    bool is_opus = starts_with(file, "OggS");
    TRY(is_opus ? opus_open(file, part->count, &opus) : mp3_open(file, part->count, &mp3));
    int channels = is_opus ? opus.channels : mp3.channels;
    TRY(aim(layout, part, is_opus ? opus.rate : mp3.rate, channels, part->count, target));
    TRY(make_room(tools, part->count * channels));
    TRY(is_opus ? opus_decode_file(&opus, tools->woven) : mp3_decode(&mp3, tools->woven, part->count));

    WavInfo pcm = {.kind = PCM_FLOAT, .channels = channels, .frame_bytes = channels * sizeof(float)};
    pcm.samples = (Bytes){(const uint8_t *)tools->woven, part->count * pcm.frame_bytes};
    wav_decode(tools->files.kernels, &pcm, 0, part->count, target);
    return OK;
}

static Status fill_audio(Tools *tools, const Column *column, Row *row, float *out) {
    const Fields *fields = &column->fields;
    const AudioLayout *layout = &column->audio;
    size_t number = row->number;
    int64_t start = number_or(&fields->start, number, 0), count = number_or(&fields->frames, number, 0);
    if (number_or(&fields->sample_rate, number, 0) != layout->rate)
        return NOT_TAKEN;
    if (start < 0 || count <= 0 || (size_t)count > layout->width)
        return NOT_TAKEN;

    Bytes file, picked = items_of(&fields->channel, number, 4);
    Part part = {start, count, picked, number_or(&fields->total_frames, number, 0)};
    row->pointer.is_whole = part.count == part.total_frames && !float_or_zero(&fields->start_seconds, number);
    const Field *format = &fields->format;
    bool is_lossless = has_text(format, number, "flac") || has_text(format, number, "wav");
    bool is_lossy = has_text(format, number, "mp3") || has_text(format, number, "opus");
    bool is_short_and_whole = row->pointer.is_whole && !start && row->pointer.size <= LARGE;
    if (!is_lossless && !(is_lossy && is_short_and_whole))
        return NOT_TAKEN;
    TRY(read_file(&tools->files, &row->pointer, &file));

    Target target = {.samples = out, .channel_step = layout->width, .frame_step = 1};
    target.skips_cache = tools->skips_cache;
    TRY((is_lossless ? decode_lossless : decode_lossy)(tools, layout, &part, file, &target));
    for (size_t channel = 0; channel < layout->channels; channel++) {
        size_t filled = channel < (size_t)target.channels ? count : 0;
        memset(out + channel * layout->width + filled, 0, (layout->width - filled) * sizeof(float));
    }
    return OK;
}

/* Arrays. One is an .npy file, whose numbers follow a header. The table has all that the header says. */

static bool has_layout(const Fields *fields, size_t row, const ArrayLayout *layout) {
    Bytes shape = items_of(&fields->shape, row, 8);
    bool is_alike = shape.size == 8 * (size_t)layout->axes && has_text(&fields->dtype, row, layout->dtype) &&
                    number_or(&fields->time_axis, row, -1) == layout->time_axis &&
                    float_or_zero(&fields->rate, row) == layout->rate;
    for (int axis = 0; is_alike && axis < layout->axes; axis++)
        is_alike = axis == layout->time_axis || load_little(shape.data + 8 * axis, 8) == layout->shape[axis];
    return is_alike;
}

static Status fill_array(Tools *tools, const Column *column, Row *row, uint8_t *out) {
    const Fields *fields = &column->fields;
    const ArrayLayout *layout = &column->array;
    if (!has_layout(fields, row->number, layout) || !row->pointer.has_checksum)
        return NOT_TAKEN;

    /* The numbers are one run of frames for each index on the axes before time. Without time, all is one
     * frame. */
    size_t runs = 1, frame_size = layout->item_size, width = 1, length = 1, start = 0, count = 1;
    for (int axis = 0; axis < layout->axes; axis++) {
        if (axis < layout->time_axis)
            runs *= layout->shape[axis];
        else if (axis > layout->time_axis)
            frame_size *= layout->shape[axis];
    }
    if (layout->time_axis >= 0) {
        width = layout->shape[layout->time_axis];
        length = load_little(items_of(&fields->shape, row->number, 8).data + 8 * layout->time_axis, 8);
        start = number_or(&fields->start, row->number, 0);
        count = number_or(&fields->frames, row->number, -1);
    }
    if (!column->row_size || count > width || count > length || start > length - count)
        return NOT_TAKEN;

    row->pointer.is_whole = count == length;
    if (row->pointer.is_whole && (runs == 1 || count == width)) { /* No padding comes between its numbers. */
        size_t size = runs * count * frame_size;
        memset(out + size, 0, column->row_size - size);
        Status status = read_end_into(&tools->files, &row->pointer, out, size);
        if (status != NOT_TAKEN)
            return status;
    }
    Bytes file;
    TRY(read_file(&tools->files, &row->pointer, &file));
    if (length > file.size / (runs * frame_size))
        return NOT_TAKEN;
    const uint8_t *numbers = file.data + file.size - runs * length * frame_size;
    for (size_t run = 0; run < runs; run++, out += width * frame_size) {
        memcpy(out, numbers + (run * length + start) * frame_size, count * frame_size);
        memset(out + count * frame_size, 0, (width - count) * frame_size);
    }
    return OK;
}

/* Both. */

static Pointer pointer_of(const Column *column, size_t row, const char *root, Bytes held) {
    const Fields *fields = &column->fields;
    return (Pointer){
        .root = root,
        .path = items_of(&fields->path, row, 1),
        .offset = number_or(&fields->offset, row, 0),
        .size = number_or(&fields->size, row, UNKNOWN),
        .mtime = column->is_audio ? number_or(&fields->mtime, row, UNKNOWN) : UNKNOWN,
        .has_checksum = has_value(&fields->checksum, row),
        .checksum = number_or(&fields->checksum, row, 0),
        .held = held,
    };
}

static int by_place(const void *first, const void *second) {
    const Pointer *a = &((const Row *)first)->pointer, *b = &((const Row *)second)->pointer;
    if (a->path.size != b->path.size)
        return a->path.size < b->path.size ? -1 : 1;
    int order = memcmp(a->path.data, b->path.data, a->path.size);
    return order ? order : (a->offset > b->offset) - (a->offset < b->offset);
}

static Status fill_column(Tools *tools, const Batch *batch, const Column *column, Row *rows) {
    for (size_t i = 0; i < batch->rows; i++) {
        size_t number = column->numbers.size ? load_little(column->numbers.data + 4 * i, 4) : i;
        Bytes held = column->held ? column->held[i] : (Bytes){NULL, 0};
        rows[i] = (Row){number, i, pointer_of(column, number, batch->roots[i], held)};
    }
    qsort(rows, batch->rows, sizeof(Row), by_place); /* so that a shard is opened once, and read forwards */
    tools->skips_cache = batch->rows * column->row_size > CACHE_BYTES;

    for (Row *row = rows; row < rows + batch->rows; row++) {
        void *out = column->padded + row->place * column->row_size;
        Status status = OK;
        if (!has_value(&column->fields.path, row->number))
            memset(out, 0, column->row_size);
        else
            status =
                column->is_audio ? fill_audio(tools, column, row, out) : fill_array(tools, column, row, out);
        if (status != OK && status != NOT_TAKEN)
            return status;
        column->is_filled[row->place] = status == OK;
    }
    return flac_flush(&tools->flac);
}

Status fill_batch(const Kernels *kernels, const Batch *batch) {
    Tools tools = {.files.kernels = kernels, .flac.kernels = kernels};
    Row *rows = calloc(batch->rows + 1, sizeof(Row));
    Status status = rows ? OK : NO_MEMORY;
    for (size_t i = 0; i < batch->column_count && status == OK; i++)
        status = fill_column(&tools, batch, &batch->columns[i], rows);
    __atomic_thread_fence(__ATOMIC_SEQ_CST); /* for what skipped the cache */
    free(rows);
    free(tools.woven);
    close_reader(&tools.files);
    flac_free(&tools.flac);
    return status;
}
