"""ReCAT: a flow-matching policy with a recurrent memory."""
