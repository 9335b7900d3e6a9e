"""Reading a `.tflite` file, for the compiler and for the ranks on a donor's computer."""
