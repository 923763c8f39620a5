%YAML:1.0
---
generator: Boxwood
image_width: 640
image_height: 480
camera_matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [530.0, 0.0, 322.0, 0.0, 528.0, 236.0, 0.0, 0.0, 1.0]
distortion_coefficients: !!opencv-matrix
   rows: 5
   cols: 1
   dt: d
   data: [-0.2, 0.05, 0.001, 0.0, 0.0]
ground_homography: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [0.011990634014821174, 0.008819908046716764, 0.26127903610917064, -0.0005674667628812088, 0.023678036420413096, -0.12551842840287286, -0.00024033878671410463, 0.0025477958349831974, 0.9819682137768332]
