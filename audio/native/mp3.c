/* audio/codecs/mp3.py describes an MPEG frame. Its side information ends in a record for each granule and
 * channel, with these bits:
 *
 *     coded bits (12), pairs of large values (9), gain (8), scale factors (4 in MPEG-1, else 9),
 *     special window (1), and if that is set: the window's type (2), mixed windows (1), ...
 */

#include "mp3.h"

#include "libraries.h"

#define HEADER_BYTES 4
#define GRANULE_SAMPLES 576
#define JOINT_STEREO 1 /* a channel mode */
#define MONO 3
#define PAIRS_AT 12 /* in a record */
#define LANES 8     /* sums that are kept apart, so that compilers can vectorise them */

/* FFmpeg and mpg123 differ by up to 2.4e-5 times a granule's root mean square. Louder clips stay with FFmpeg,
 * and are given up soon, since the level is judged after each piece. */
#define MAX_LEVEL 0.4
#define PIECE_GRANULES 8

enum { ID3_HEADER_BYTES = 10, ID3_HAS_FOOTER = 0x10, ID3V1_BYTES = 128, APE_HEADER_BYTES = 32 };
enum { LAST_XING_AT = 40, VBRI_AT = 36 };                           /* in a file's first frame */
enum { XING_FLAGS_AT = 7, HAS_FRAME_COUNT = 1, XING_COUNT_AT = 8 }; /* from the word "Xing" */

typedef struct {
    int granules;
    int kbps[16];      /* by a header's bitrate field; 0 where that names none */
    int side_bytes[2]; /* for one channel, and for two */
    int reach_bits;    /* of the side information's first field */
    int record_bits;
    int window_at; /* in a record */
} Version;

static const Version MPEG_1 = {
    .granules = 2,
    .kbps = {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0},
    .side_bytes = {17, 32},
    .reach_bits = 9,
    .record_bits = 59,
    .window_at = 33,
};
static const Version MPEG_2 = {
    .granules = 1,
    .kbps = {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0},
    .side_bytes = {9, 17},
    .reach_bits = 8,
    .record_bits = 63,
    .window_at = 38,
};
/* By a header's version field, and then its rate field. */
static const int RATES[4][4] = {{11025, 12000, 8000}, {0}, {22050, 24000, 16000}, {44100, 48000, 32000}};

typedef struct {
    int rate, channels, samples;
    int reach; /* how many bytes back its coded bits begin */
    size_t size;
} Frame;

/* Read up to 9 bits, from bit `at`. This touches the byte after the one that they start in. */
static int bits_at(const uint8_t *data, int at, int count) {
    int both = data[at / 8] << 8 | data[at / 8 + 1];
    return both >> (16 - at % 8 - count) & ((1 << count) - 1);
}

/* Tell whether FFmpeg would accept a record, and mpg123 read it the same way. */
static bool is_plain_record(const Version *version, const uint8_t *side, int at) {
    int window = at + version->window_at;
    bool is_special = bits_at(side, window, 1);
    bool has_type = bits_at(side, window + 1, 2);
    bool is_mixed = bits_at(side, window + 3, 1);
    return bits_at(side, at + PAIRS_AT, 9) <= GRANULE_SAMPLES / 2 && (!is_special || (has_type && !is_mixed));
}

/* Tell whether `data` starts with a whole layer III frame, without a CRC and without intensity stereo. */
static bool read_plain_frame(Bytes data, Frame *frame) {
    const uint8_t *header = data.data;
    if (data.size < HEADER_BYTES || header[0] != 0xFF || (header[1] & 0xE7) != 0xE3)
        return false;
    int version_field = header[1] >> 3 & 3, mode = header[3] >> 6;
    const Version *version = version_field == 3 ? &MPEG_1 : &MPEG_2;
    int kbps = version->kbps[header[2] >> 4], padding = header[2] >> 1 & 1;
    frame->rate = RATES[version_field][header[2] >> 2 & 3];
    frame->channels = mode == MONO ? 1 : 2;
    frame->samples = version->granules * GRANULE_SAMPLES;
    bool has_intensity_stereo = mode == JOINT_STEREO && header[3] & 0x10;
    if (!kbps || !frame->rate || has_intensity_stereo)
        return false;

    frame->size = frame->samples / 8 * kbps * 1000 / frame->rate + padding;
    int side_bytes = version->side_bytes[frame->channels - 1];
    if (frame->size > data.size || frame->size <= (size_t)(HEADER_BYTES + side_bytes))
        return false;
    const uint8_t *side = header + HEADER_BYTES;
    frame->reach = bits_at(side, 0, version->reach_bits);
    for (int record = version->granules * frame->channels; record > 0; record--)
        if (!is_plain_record(version, side, 8 * side_bytes - record * version->record_bits))
            return false;
    return true;
}

/* Pass over the tags that may come before the first frame, as audio/sniff.py does. */
static Bytes after_id3_tags(Bytes data) {
    while (starts_with(data, "ID3") && data.size >= ID3_HEADER_BYTES) {
        size_t size = 0;
        for (int i = 6; i < ID3_HEADER_BYTES; i++)
            size = size << 7 | (data.data[i] & 0x7F);
        size_t footer = data.data[5] & ID3_HAS_FOOTER ? ID3_HEADER_BYTES : 0;
        data = bytes_from(data, ID3_HEADER_BYTES + size + footer);
    }
    return data;
}

/* Tell whether what follows the last frame is at most an APE tag, and then an ID3v1 tag. */
static bool is_only_tags(Bytes data) {
    if (starts_with(data, "APETAGEX") && data.size >= APE_HEADER_BYTES) {
        size_t size = APE_HEADER_BYTES + load_little(data.data + 12, 4);
        if (size > data.size)
            return false;
        data = bytes_from(data, size);
    }
    return data.size == 0 || (data.size == ID3V1_BYTES && starts_with(data, "TAG"));
}

/* Return an mp3 from the word "Xing" or "Info" of its first frame on, or nothing. */
static Bytes find_xing(Bytes coded) {
    for (size_t at = HEADER_BYTES; at <= LAST_XING_AT; at++) {
        Bytes rest = bytes_from(coded, at);
        if (starts_with(rest, "Xing") || starts_with(rest, "Info"))
            return rest;
    }
    return (Bytes){coded.data, 0};
}

/* Tell whether a length of `frames` agrees with the MPEG frames that were counted, and with a Xing header. */
static bool has_length(const Mp3Info *info, uint64_t frames, const Frame *first, uint64_t counted) {
    if (!info->has_xing)
        return frames == counted && !starts_with(bytes_from(info->coded, VBRI_AT), "VBRI");
    Bytes xing = find_xing(info->coded);
    if (xing.size < XING_COUNT_AT + 4 || !(xing.data[XING_FLAGS_AT] & HAS_FRAME_COUNT))
        return false;
    /* Writers disagree on whether the header's own frame counts, and gapless decoding trims both ends. */
    uint64_t promised =
        (uint64_t)__builtin_bswap32(load_little(xing.data + XING_COUNT_AT, 4)) * first->samples;
    return frames <= promised && promised < counted && counted <= promised + 2 * GRANULE_SAMPLES;
}

Status mp3_open(Bytes file, uint64_t frames, Mp3Info *info) {
    Bytes coded = after_id3_tags(file), rest = coded;
    Frame first, frame;
    if (!read_plain_frame(coded, &first) || first.reach) /* A reach shows that its start was cut off. */
        return NOT_TAKEN;
    uint64_t counted = 0;
    while (read_plain_frame(rest, &frame) && frame.rate == first.rate && frame.channels == first.channels) {
        counted += frame.samples;
        rest = bytes_from(rest, frame.size);
    }
    coded.size -= rest.size;
    *info = (Mp3Info){first.rate, first.channels, find_xing(coded).size > 0, coded, first.size};
    return coded.size > first.size && is_only_tags(rest) && has_length(info, frames, &first, counted)
               ? OK
               : NOT_TAKEN;
}

bool is_quiet_enough(const float *samples, size_t frames, int channels) {
    for (size_t start = 0; start < frames; start += GRANULE_SAMPLES) {
        const float *granule = samples + start * channels;
        size_t length = smaller(frames - start, GRANULE_SAMPLES);
        float sums[LANES] = {0};
        for (size_t i = 0; i + LANES <= length * channels; i += LANES)
            for (int lane = 0; lane < LANES; lane++)
                sums[lane] += granule[i + lane] * granule[i + lane];
        for (int channel = 0; channel < channels; channel++) {
            float sum = 0;
            for (int lane = channel; lane < LANES; lane += channels)
                sum += sums[lane];
            if (!(sum / length <= MAX_LEVEL * MAX_LEVEL)) /* or it is not a number */
                return false;
        }
    }
    return true;
}

/* Numbers of mpg123's interface. */
enum { SET_FLAGS = 1, FLOAT_32 = 0x200, NEW_FORMAT = -11 };
enum { QUIET = 0x20, GAPLESS = 0x40, NO_RESYNC = 0x80, FORCE_FLOAT = 0x400, NO_FRANKENSTEIN = 0x1000000 };

static struct {
    int (*init)(void);
    void *(*create)(const char *decoder, int *error);
    int (*set)(void *handle, int name, long value, double float_value);
    int (*forbid_formats)(void *handle);
    int (*allow_format)(void *handle, long rate, int channels, int encoding);
    int (*open_feed)(void *handle);
    int (*decode)(void *handle, const uint8_t *data, size_t size, void *out, size_t room, size_t *done);
    void (*destroy)(void *handle);
} mpg123;

bool find_libmpg123(void) {
    void *library = open_library("libmpg123");
    return library && find_function(library, "mpg123_init", &mpg123.init) && mpg123.init() == 0 &&
           find_function(library, "mpg123_new", &mpg123.create) &&
           find_function(library, "mpg123_param", &mpg123.set) &&
           find_function(library, "mpg123_format_none", &mpg123.forbid_formats) &&
           find_function(library, "mpg123_format", &mpg123.allow_format) &&
           find_function(library, "mpg123_open_feed", &mpg123.open_feed) &&
           find_function(library, "mpg123_delete", &mpg123.destroy) &&
           find_function(library, "mpg123_decode", &mpg123.decode);
}

static Status decode_with(void *handle, const Mp3Info *info, float *samples, size_t frames) {
    long flags = QUIET | GAPLESS | NO_RESYNC | FORCE_FLOAT | NO_FRANKENSTEIN;
    size_t done = 0;
    if (mpg123.set(handle, SET_FLAGS, flags, 0) || mpg123.forbid_formats(handle) ||
        mpg123.allow_format(handle, info->rate, info->channels, FLOAT_32) || mpg123.open_feed(handle) ||
        mpg123.decode(handle, info->coded.data, info->coded.size, NULL, 0, &done) != NEW_FORMAT)
        return NOT_TAKEN;
    for (size_t start = 0; start < frames; start += PIECE_GRANULES * GRANULE_SAMPLES) {
        float *piece = samples + start * info->channels;
        size_t count = smaller(frames - start, PIECE_GRANULES * GRANULE_SAMPLES);
        size_t room = count * info->channels * sizeof(float);
        mpg123.decode(handle, NULL, 0, piece, room, &done); /* Any error ends it early. */
        /* With a Xing header, it is libsndfile's mpg123 that defines the samples, and not FFmpeg. */
        if (done != room || !(info->has_xing || is_quiet_enough(piece, count, info->channels)))
            return NOT_TAKEN;
    }
    return OK;
}

Status mp3_decode(const Mp3Info *info, float *samples, size_t frames) {
    void *handle = mpg123.decode ? mpg123.create(NULL, NULL) : NULL;
    if (!handle)
        return NOT_TAKEN;
    Status status = decode_with(handle, info, samples, frames);
    mpg123.destroy(handle);
    return status;
}
