"""Size limits and timeouts for requests."""

MAX_K = 1_000
MAX_BATCH_QUERIES = 1_000
MAX_BATCH_HITS = 100_000  # the sum of k over a batch
MAX_IMAGES = 32  # images per request
MAX_KEY_LENGTH = 1_000  # characters
MAX_TEXT_LENGTH = 100_000  # characters
MAX_QUERY_KEYS = 1_000  # per operand list of an analogy, basket or odd-one-out query
MAX_CONDITIONS = 20  # conditions in the field `where`
MAX_HISTORY_LENGTH = 10_000  # items and baskets
MAX_LIST_LENGTH = 100_000  # keys in `allow` or `deny`, or components of a vector
MAX_FIELDS = 100  # fields per JSON object

MAX_BODY_BYTES = 16 << 20
MAX_HEADER_BYTES = 1 << 20  # the total size of the request line and headers
BUFFERED_BODY_BYTES = 4 * MAX_BODY_BYTES  # the total size of large bodies per worker
UNRESERVED_BODY_BYTES = 64 << 10  # a body up to this size is not counted, so it never waits

# All timeouts are in seconds.
READ_TIMEOUT = 10.0  # for a request's headers, and between two chunks of its body
BODY_TIMEOUT = 60.0  # for a whole body
RESERVATION_TIMEOUT = 15.0  # for space within BUFFERED_BODY_BYTES; exceeds READ_TIMEOUT
WRITE_TIMEOUT = 60.0  # for a client to read the next bytes of a response
