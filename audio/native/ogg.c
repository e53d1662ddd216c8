#include "ogg.h"

enum { FLAGS_AT = 5, POSITION_AT = 6, SERIAL_AT = 14, NUMBER_AT = 18, CRC_AT = 22, COUNT_AT = 26 };
enum { STARTS_INSIDE_A_PACKET = 1, ENDS_THE_STREAM = 4 }; /* flags */
#define HEADER_BYTES 27
#define CRC_BYTES 4
#define POLYNOMIAL 0x04C11DB7u

bool next_ogg_page(Bytes *rest, OggPage *page) {
    const uint8_t *header = rest->data;
    if (rest->size < HEADER_BYTES || memcmp(header, "OggS\0", 5) != 0)
        return false;
    page->segments = (Bytes){header + HEADER_BYTES, header[COUNT_AT]};
    size_t body_at = HEADER_BYTES + page->segments.size;
    if (!page->segments.size || body_at > rest->size)
        return false;
    page->body = (Bytes){header + body_at, 0};
    for (size_t i = 0; i < page->segments.size; i++)
        page->body.size += page->segments.data[i];
    page->whole = (Bytes){header, body_at + page->body.size};
    if (page->whole.size > rest->size)
        return false;

    page->flags = header[FLAGS_AT];
    page->position = load_little(header + POSITION_AT, 8);
    page->serial = load_little(header + SERIAL_AT, 4);
    page->number = load_little(header + NUMBER_AT, 4);
    *rest = bytes_from(*rest, page->whole.size);
    return true;
}

static void fill_crc_table(uint32_t table[256]) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte << 24;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = table[byte] << 1 ^ (table[byte] >> 31) * POLYNOMIAL;
    }
}

/* The CRC is of the whole page, with zeros in its own place. */
static bool has_right_crc(const uint32_t table[256], Bytes page) {
    uint32_t crc = 0;
    for (size_t i = 0; i < page.size; i++) {
        bool is_own = i >= CRC_AT && i < CRC_AT + CRC_BYTES;
        crc = crc << 8 ^ table[crc >> 24 ^ (is_own ? 0 : page.data[i])];
    }
    return crc == load_little(page.data + CRC_AT, CRC_BYTES);
}

bool is_intact_ogg(Bytes file, OggPage *last) {
    uint32_t table[256], serial = 0;
    fill_crc_table(table);
    bool is_inside_a_packet = false;
    for (uint32_t number = 0; next_ogg_page(&file, last); number++) {
        if (number == 0)
            serial = last->serial;
        bool follows = last->serial == serial && last->number == number &&
                       (last->flags & STARTS_INSIDE_A_PACKET) == is_inside_a_packet;
        if (!follows || !has_right_crc(table, last->whole))
            return false;
        if (last->flags & ENDS_THE_STREAM)
            return file.size == 0;
        is_inside_a_packet = ends_inside_a_packet(last);
    }
    return false;
}
