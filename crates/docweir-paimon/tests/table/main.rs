//! Tables on a store that fails as scripted, with a clock that jumps.

mod commits;
mod compaction;
mod expiry;
mod iceberg;
mod layouts;
mod rig;
