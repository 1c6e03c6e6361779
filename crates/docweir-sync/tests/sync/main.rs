//! Seeded tests of the key encoder, the converter and the loop. None needs a server.

mod converter;
mod keys;
mod simulation;
