//! The write path's library, against real servers.

mod buffers;
mod documents;
mod rig;
mod sequences;
