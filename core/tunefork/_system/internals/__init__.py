"""The core's uses of other libraries' private names. They are tested on each supported version."""
