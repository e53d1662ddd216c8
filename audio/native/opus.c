/* The first page holds one packet, whose numbers are little-endian (RFC 7845):
 *
 *     "OpusHead", version (1 byte), channels (1), samples to skip (2), the source's rate (4), gain (2),
 *     kind of channel mapping (1)
 *
 * A packet of tags follows, and ends a page. Samples to skip, and the pages' positions, count at 48 kHz.
 */

#include "opus.h"

#include "libraries.h"
#include "ogg.h"

enum { VERSION_AT = 8, CHANNELS_AT = 9, SKIP_AT = 10, RATE_AT = 12, GAIN_AT = 16, MAPPING_AT = 18 };
#define HEAD_BYTES 19
#define POSITIONS_PER_SECOND 48000
#define MAX_PACKET_FRAMES 5760 /* 120 ms */

static struct {
    void *(*create)(int32_t rate, int channels, int *error);
    int (*decode)(void *decoder, const uint8_t *packet, int32_t size, float *samples, int room, int repair);
    void (*destroy)(void *decoder);
} libopus;

bool find_libopus(void) {
    void *library = open_library("libopus");
    const char *(*version)(void);
    if (!library || !find_function(library, "opus_get_version_string", &version))
        return false;
    if (strstr(version(), "-fixed")) /* Such a build rounds to 16 bits. */
        return false;
    return find_function(library, "opus_decoder_create", &libopus.create) &&
           find_function(library, "opus_decoder_destroy", &libopus.destroy) &&
           find_function(library, "opus_decode_float", &libopus.decode);
}

static bool is_plain_head(Bytes head) {
    if (head.size != HEAD_BYTES || !starts_with(head, "OpusHead"))
        return false;
    uint64_t rate = load_little(head.data + RATE_AT, 4);
    bool has_own_rate = rate == 8000 || rate == 12000 || rate == 16000 || rate == 24000 || rate == 48000;
    return has_own_rate && head.data[VERSION_AT] == 1 && head.data[MAPPING_AT] == 0 &&
           load_little(head.data + GAIN_AT, 2) == 0 &&
           (head.data[CHANNELS_AT] == 1 || head.data[CHANNELS_AT] == 2);
}

static bool has_only_tags(const OggPage *page) {
    for (size_t i = 0; i + 1 < page->segments.size; i++)
        if (page->segments.data[i] != FULL_SEGMENT)
            return false;
    return starts_with(page->body, "OpusTags") && !ends_inside_a_packet(page);
}

Status opus_open(Bytes file, uint64_t frames, OpusInfo *info) {
    OggPage head, tags, last;
    info->pages = file;
    if (!libopus.decode || file.size > INT32_MAX || !next_ogg_page(&info->pages, &head) ||
        !is_plain_head(head.body) || !next_ogg_page(&info->pages, &tags) || !has_only_tags(&tags) ||
        !info->pages.size || !is_intact_ogg(file, &last) || ends_inside_a_packet(&last))
        return NOT_TAKEN;

    info->channels = head.body.data[CHANNELS_AT];
    info->rate = load_little(head.body.data + RATE_AT, 4);
    int64_t step = POSITIONS_PER_SECOND / info->rate, skip = load_little(head.body.data + SKIP_AT, 2);
    if (skip % step || last.position < skip)
        return NOT_TAKEN;
    info->skipped = skip / step;
    info->frames = (last.position - skip) / step;
    return info->frames == frames ? OK : NOT_TAKEN;
}

typedef struct {
    void *decoder;
    size_t position;                    /* of the next packet's first frame, the skipped ones included */
    float sound[2 * MAX_PACKET_FRAMES]; /* of one packet */
    uint8_t packet[];                   /* joined from its segments, which may lie on several pages */
} Pass;

/* Decode the first `size` bytes of `pass->packet`, and keep those of its frames that are the file's. */
static Status decode_packet(const OpusInfo *info, Pass *pass, size_t size, float *samples) {
    if (size == 0) /* libopus would take it for a lost packet, and make up its sound. */
        return NOT_TAKEN;
    int count = libopus.decode(pass->decoder, pass->packet, size, pass->sound, MAX_PACKET_FRAMES, 0);
    if (count < 0)
        return NOT_TAKEN;
    size_t start = larger(pass->position, info->skipped);
    size_t end = smaller(pass->position + count, info->skipped + info->frames);
    if (start < end)
        memcpy(samples + (start - info->skipped) * info->channels,
               pass->sound + (start - pass->position) * info->channels,
               (end - start) * info->channels * sizeof(float));
    pass->position += count;
    return OK;
}

static Status decode_pages(const OpusInfo *info, Pass *pass, float *samples) {
    size_t size = 0;
    OggPage page;
    for (Bytes rest = info->pages; next_ogg_page(&rest, &page);) {
        const uint8_t *segment = page.body.data;
        for (size_t i = 0; i < page.segments.size; i++) {
            size_t segment_size = page.segments.data[i];
            memcpy(pass->packet + size, segment, segment_size);
            segment += segment_size;
            size += segment_size;
            if (segment_size != FULL_SEGMENT) {
                TRY(decode_packet(info, pass, size, samples));
                size = 0;
            }
        }
    }
    return pass->position >= info->skipped + info->frames ? OK : NOT_TAKEN;
}

Status opus_decode_file(const OpusInfo *info, float *samples) {
    Pass *pass = malloc(sizeof(Pass) + info->pages.size);
    if (!pass)
        return NO_MEMORY;
    pass->position = 0;
    pass->decoder = libopus.create(info->rate, info->channels, NULL);
    Status status = NO_MEMORY;
    if (pass->decoder) {
        status = decode_pages(info, pass, samples);
        libopus.destroy(pass->decoder);
    }
    free(pass);
    return status;
}
