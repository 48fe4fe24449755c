"""Audio from the network: HTTP, HLS, RTP, RTSP and plain sockets."""
