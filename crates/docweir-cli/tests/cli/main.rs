//! The `docweir` command against real servers, its tables read by other projects' readers.

mod access;
mod actions;
mod changes;
mod chaos;
mod columns;
mod commands;
mod copy;
mod erasure;
mod glue;
mod histories;
mod history;
mod hive;
mod java_action;
mod long;
mod on_call;
mod other_engines;
mod outages;
mod owners;
mod planned_copy;
mod readers;
mod rig;
mod s3;
mod serve;
mod sharded;
mod status_page;
mod verify;
