//! What a machine is given to boot with: the join, the user data around it, and the config drive. No I/O.
//!
//! Nearly everything here may hold a token or a user's secret. So those types have no `Debug`, and no error quotes them.

mod cloud_config;
pub mod drive;
mod ignition;
pub mod join;
pub mod shell;
pub mod text;
pub mod user_data;
