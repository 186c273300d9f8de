//! Settings, and the accounts that processes share.
