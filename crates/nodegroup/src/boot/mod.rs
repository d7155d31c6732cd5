//! Renders what a machine boots with: the join script, the user data that contains it, and the config drive. No I/O.
//!
//! Nearly all text here may hold a token or a user's secret. So the types have no `Debug`, and no error quotes the text.

mod cloud_config;
pub mod drive;
mod ignition;
mod invalid;
pub mod join;
pub mod shell;
pub mod text;
pub mod user_data;
