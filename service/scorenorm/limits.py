"""Fixed limits on input and time. The configurable limits are among the server's settings."""

KIB = 1024
MIB = 1024 * KIB

MAX_ID_LENGTH = 256
MAX_NAME_LENGTH = 64
MAX_SCORE_MAGNITUDE = 1e15
MAX_BATCH_ATTEMPTS = 10_000
MAX_PAGE_SIZE = 10_000
MAX_FUSION_MEMBERS = 5
MAX_MEASURES = 8
MAX_POLICIES = 32
MAX_GROUPS = 2_000
MAX_JSON_ROWS = 500_000
MAX_FILE_ROWS = 10_000_000
MAX_FILE_COLUMNS = 200
MAX_ROW_ID = 2**53

MAX_SMALL_BODY_BYTES = 16 * KIB
MAX_BATCH_BODY_BYTES = 16 * MIB
MAX_JSON_BODY_BYTES = 64 * MIB
MAX_FILE_BYTES = 256 * MIB

MAX_HEADER_BYTES = 64 * KIB
# Per worker.
MAX_CONNECTIONS = 10_000
# File descriptors that a worker reserves for databases, job processes and temporary files.
RESERVED_DESCRIPTORS = 256

# For a request's headers to arrive, and for each chunk of a body that is limited to MAX_SMALL_BODY_BYTES.
REQUEST_TIMEOUT_SECONDS = 10
IDLE_TIMEOUT_SECONDS = 60
# After SIGTERM: for the requests in flight, and then for the process to exit. Supervisors often allow 30 s.
SHUTDOWN_TIMEOUT_SECONDS = 20
EXIT_TIMEOUT_SECONDS = 4
# Imports and batch decisions allocate many objects but few reference cycles, so the collector can run rarely.
GC_THRESHOLD = 50_000
