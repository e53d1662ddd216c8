/* The pages of an Ogg file, whose format audio/codecs/ogg.py describes. */
#pragma once

#include "common.h"

#define FULL_SEGMENT 255 /* the size of a segment whose packet goes on in the next */

typedef struct {
    unsigned flags;
    int64_t position; /* how many samples the stream has had at the end of the page's last whole packet */
    uint32_t serial, number;
    Bytes segments; /* the size of each; there is at least one */
    Bytes body;
    Bytes whole;
} OggPage;

/* Take the page with which `rest` starts, unless it starts with no whole page. This checks no CRC. */
bool next_ogg_page(Bytes *rest, OggPage *page);

INLINE bool ends_inside_a_packet(const OggPage *page) {
    return page->segments.data[page->segments.size - 1] == FULL_SEGMENT;
}

/* Tell whether a file is one stream from end to end, with every page there and every CRC right. */
bool is_intact_ogg(Bytes file, OggPage *last);
