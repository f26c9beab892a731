#include "metrics/event.h"

#include "base/memory.h"

#include <pthread.h>
#include <string.h>

#define HEADER_BYTES 12     /* The length and its checksum. */
#define TRAILER_BYTES 4     /* The payload's checksum. */
#define MAX_FIXED_BYTES 192 /* Every key, length and number of the largest kind of record. */
#define MAX_RECORD_BYTES ((size_t)1 << 30)

/* Field numbers, from TensorBoard's .proto files. */
enum {
    EVENT_WALL_TIME = 1,
    EVENT_STEP = 2,
    EVENT_VERSION = 3,
    EVENT_SUMMARY = 5,
    EVENT_SESSION_LOG = 7
};
enum {
    SUMMARY_VALUE = 1,
    SESSION_STATUS = 1,
    METADATA_PLUGIN = 1,
    PLUGIN_NAME = 1,
    SHAPE_DIM = 2,
    DIM_SIZE = 1
};
enum {
    VALUE_TAG = 1,
    VALUE_SCALAR = 2,
    VALUE_HISTOGRAM = 5,
    VALUE_TENSOR = 8,
    VALUE_METADATA = 9
};
enum {
    TENSOR_DTYPE = 1,
    TENSOR_SHAPE = 2,
    TENSOR_STRINGS = 8,
    HISTOGRAM_EDGES = 6,
    HISTOGRAM_COUNTS = 7
};
enum {
    STATUS_START = 1,
    DTYPE_STRING = 7
};
enum {
    WIRE_VARINT = 0,
    WIRE_64_BITS = 1,
    WIRE_DELIMITED = 2,
    WIRE_32_BITS = 5
};

static uint32_t crc_table[256];

static void make_crc_table(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78u : 0);
        crc_table[byte] = crc;
    }
}

/* Writes the masked CRC32C of `bytes` right after them. */
static void append_checksum(uint8_t *data, size_t bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_crc_table);
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < bytes; i++)
        crc = (crc >> 8) ^ crc_table[(crc ^ data[i]) & 0xFF];
    uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xA282EAD8u;
    memcpy(data + bytes, &masked, sizeof masked);
}

/* Messages are written backwards, last field first, so each one's length is known when it is needed.
 * Every function takes the front of what is written so far, and returns the new front. */

static uint8_t *put_bytes(uint8_t *front, const void *data, size_t bytes)
{
    return bytes ? memcpy(front - bytes, data, bytes) : front;
}

static uint8_t *put_varint(uint8_t *front, uint64_t value)
{
    uint8_t encoded[10];
    size_t length = 0;
    for (; value >= 0x80; value >>= 7)
        encoded[length++] = (uint8_t)(value | 0x80);
    encoded[length++] = (uint8_t)value;
    return put_bytes(front, encoded, length);
}

static uint8_t *put_key(uint8_t *front, int field, int wire)
{
    *--front = (uint8_t)(field << 3 | wire);
    return front;
}

/* Makes a field of everything from `front` to `end`. */
static uint8_t *enclose(uint8_t *front, const uint8_t *end, int field)
{
    return put_key(put_varint(front, (uint64_t)(end - front)), field, WIRE_DELIMITED);
}

static uint8_t *put_string(uint8_t *front, int field, const char *text)
{
    return enclose(put_bytes(front, text, strlen(text)), front, field);
}

static uint8_t *put_integer(uint8_t *front, int field, uint64_t value)
{
    return put_key(put_varint(front, value), field, WIRE_VARINT);
}

static uint8_t *put_double(uint8_t *front, int field, double value)
{
    return put_key(put_bytes(front, &value, sizeof value), field, WIRE_64_BITS);
}

static uint8_t *put_histogram(uint8_t *end, const rwi_histogram *histogram)
{
    size_t bytes = histogram->bins * sizeof(double);
    uint8_t *front = enclose(put_bytes(end, histogram->counts, bytes), end, HISTOGRAM_COUNTS);
    front = enclose(put_bytes(front, histogram->edges, bytes), front, HISTOGRAM_EDGES);
    const double fields_from_1[] = {histogram->min, histogram->max, histogram->count, histogram->sum,
                                    histogram->sum_squares};
    for (int field = RWI_COUNT(fields_from_1); field >= 1; field--)
        front = put_double(front, field, fields_from_1[field - 1]);
    return enclose(front, end, VALUE_HISTOGRAM);
}

static uint8_t *put_text(uint8_t *end, const char *text)
{
    uint8_t *metadata = enclose(put_string(end, PLUGIN_NAME, "text"), end, METADATA_PLUGIN);
    metadata = enclose(metadata, end, VALUE_METADATA);
    uint8_t *strings = put_string(metadata, TENSOR_STRINGS, text);
    uint8_t *shape = enclose(put_integer(strings, DIM_SIZE, 1), strings, SHAPE_DIM);
    shape = enclose(shape, strings, TENSOR_SHAPE);
    return enclose(put_integer(shape, TENSOR_DTYPE, DTYPE_STRING), metadata, VALUE_TENSOR);
}

static uint8_t *put_summary(uint8_t *end, const rwi_event *event)
{
    uint8_t *content;
    if (event->kind == RWI_EVENT_SCALAR)
        content = put_key(put_bytes(end, &event->scalar, sizeof(float)), VALUE_SCALAR, WIRE_32_BITS);
    else if (event->kind == RWI_EVENT_HISTOGRAM)
        content = put_histogram(end, event->histogram);
    else
        content = put_text(end, event->text);
    const char *suffix = event->kind == RWI_EVENT_TEXT ? "/text_summary" : "";
    uint8_t *tag = put_bytes(put_bytes(content, suffix, strlen(suffix)), event->tag, strlen(event->tag));
    return enclose(enclose(enclose(tag, content, VALUE_TAG), end, SUMMARY_VALUE), end, EVENT_SUMMARY);
}

static uint8_t *put_event(uint8_t *end, const rwi_event *event)
{
    uint8_t *front;
    if (event->kind == RWI_EVENT_VERSION)
        front = put_string(end, EVENT_VERSION, "brain.Event:2");
    else if (event->kind == RWI_EVENT_START)
        front = enclose(put_integer(end, SESSION_STATUS, STATUS_START), end, EVENT_SESSION_LOG);
    else
        front = put_summary(end, event);
    return put_double(put_integer(front, EVENT_STEP, event->step), EVENT_WALL_TIME, event->wall_time_s);
}

static rw_status add_encoded(rwi_records *records, const uint8_t *record)
{
    size_t bytes = rwi_record_bytes(record);
    RWI_TRY(rwi_reserve(&records->data, &records->capacity, records->bytes + bytes, 1));
    memcpy(records->data + records->bytes, record, bytes);
    records->bytes += bytes;
    return RW_OK;
}

rw_status rwi_records_add(rwi_records *records, const rwi_event *event)
{
    if (event->kind == RWI_EVENT_ENCODED)
        return add_encoded(records, event->record);
    size_t most = MAX_FIXED_BYTES;
    if (event->kind != RWI_EVENT_VERSION && event->kind != RWI_EVENT_START)
        most += strlen(event->tag);
    if (event->kind == RWI_EVENT_TEXT)
        most += strlen(event->text);
    if (event->kind == RWI_EVENT_HISTOGRAM)
        most += 2 * sizeof(double) * event->histogram->bins;
    if (most > MAX_RECORD_BYTES)
        return rwi_fail(RW_ERR_OVERFLOW, "a TensorBoard record of %zu bytes is past the limit of %zu", most,
                        MAX_RECORD_BYTES);
    RWI_TRY(rwi_reserve(&records->data, &records->capacity, records->bytes + most, 1));

    uint8_t *record = records->data + records->bytes, *end = record + most;
    const uint8_t *front = put_event(end, event);
    uint64_t length = (uint64_t)(end - front);
    memmove(record + HEADER_BYTES, front, length);
    memcpy(record, &length, sizeof length);
    append_checksum(record, sizeof length);
    append_checksum(record + HEADER_BYTES, length);
    records->bytes += HEADER_BYTES + length + TRAILER_BYTES;
    return RW_OK;
}

size_t rwi_record_bytes(const uint8_t *record)
{
    uint64_t length;
    memcpy(&length, record, sizeof length);
    return HEADER_BYTES + length + TRAILER_BYTES;
}

bool rwi_record_is_point(const uint8_t *record)
{
    const uint8_t *step = record + HEADER_BYTES + 1 + sizeof(double) + 1;
    while (*step & 0x80)
        step++;
    return step[1] >> 3 == EVENT_SUMMARY;
}
