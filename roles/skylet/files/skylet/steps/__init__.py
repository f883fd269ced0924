"""What every setup step is made of. The steps themselves are features."""
